"""Choosing, checking and playing an environment from the form."""

import subprocess
import sys
import tempfile
from pathlib import Path

from textual.widget import Widget

from cockpit.config.jobfile import save_values
from cockpit.config.profiles import PROFILE, environment_folders
from cockpit.config.values import Values
from cockpit.ui.dialogs import Pick
from cockpit.ui.launch.files import description_in


def environment_picker() -> Pick:
    choices = [(name, description_in(folder / PROFILE)) for name, folder in environment_folders().items()]
    return Pick("Environment", choices, other="a URL or a folder")


def play(pane: Widget, values: Values) -> None:
    """Hands the terminal to `cockpit env play` for one episode."""
    with tempfile.TemporaryDirectory() as folder, pane.app.suspend():
        save_values(values, file := Path(folder, "job.toml"))
        try:
            subprocess.run([sys.executable, "-P", "-m", "cockpit", "env", "play", str(file)])
            input("\nPress enter to go back.")
        except (EOFError, KeyboardInterrupt):
            pass
