"""Choosing, checking and playing an environment from the form."""

import ast
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from textual.widget import Widget

from cockpit.config.jobfile import save_values
from cockpit.config.profiles import PROFILE, environment_folders
from cockpit.config.table import Values
from cockpit.ui.dialogs import Pick
from cockpit.ui.launch.files import description_in


def environment_picker() -> Pick:
    choices = [(name, description_in(folder / PROFILE)) for name, folder in environment_folders().items()]
    agents = [(agent, "your agent") for agent in _agents_in(Path.cwd())]
    return Pick("Environment or agent", agents + choices, other="a URL, a folder or FILE.py:FUNCTION")


def _agents_in(folder: Path) -> Iterator[str]:
    """Yield the folder's functions that take a base_url. Their files are read, and not run."""
    for file in sorted(folder.glob("*.py")):
        with suppress(OSError, SyntaxError, ValueError):
            for node in ast.parse(file.read_bytes()).body:
                if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and _takes_base_url(node):
                    yield f"{file.name}:{node.name}"


def _takes_base_url(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    return any(argument.arg == "base_url" for argument in function.args.args)


def play(pane: Widget, values: Values) -> None:
    """Hand the terminal to `cockpit env play` for one episode."""
    with tempfile.TemporaryDirectory() as folder, pane.app.suspend():
        save_values(values, file := Path(folder, "job.toml"))
        print("Type each action as the model would. ctrl+d ends the episode.\n")
        with suppress(EOFError, KeyboardInterrupt):
            subprocess.run([sys.executable, "-P", "-m", "cockpit", "env", "play", str(file)])
            input("\nPress enter to go back.")
