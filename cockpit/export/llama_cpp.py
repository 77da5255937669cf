"""Finding and running llama.cpp's converter and its completion program."""

import os
import re
import subprocess
import sys
from pathlib import Path

from cockpit.errors import CockpitError
from cockpit.text import one_line

CONVERTER = "convert_hf_to_gguf.py"
RUNNER = "llama-completion"
FOLDER_VARIABLE = "COCKPIT_LLAMA_CPP"
GET_CONVERTER = f"Clone github.com/ggml-org/llama.cpp, and set {FOLDER_VARIABLE} to that folder."
GET_RUNNER = "Install llama.cpp, for example from conda-forge, and put its programs on PATH."


def find(name: str) -> Path | None:
    """Look for a program in the checkout or installation that the user has named, and then on PATH."""
    named = os.environ.get(FOLDER_VARIABLE)
    own = [Path(named, inner).expanduser() for inner in ("", "bin", "build/bin")] if named else []
    folders = [*own, *(Path(entry) for entry in os.get_exec_path() if entry)]
    files = (folder.absolute() / name for folder in folders)
    return next((file for file in files if os.access(file, os.R_OK)), None)


def require_converter() -> Path:
    if converter := find(CONVERTER):
        return converter
    raise CockpitError(
        f"GGUF needs llama.cpp's {CONVERTER}, which is neither in {FOLDER_VARIABLE} nor on PATH.",
        f"It comes with the source, not with conda-forge's programs. {GET_CONVERTER}",
    )


def convert(model: Path, file: Path, *options: str) -> None:
    _run("converter", [sys.executable, require_converter(), model, "--outfile", file, *options])


def complete(runner: Path, model: Path, prompt: Path, length: int, context: int) -> str:
    """Return the greedy continuation of the text in the file `prompt`."""
    # --file would drop the line break with which most prompts end.
    command: list[Path | str] = [runner, "--model", model, "--binary-file", prompt, "--no-escape"]
    command += ["--n-predict", str(length), "--ctx-size", str(context), "--temp", "0"]
    command += ["--no-conversation", "--no-display-prompt", "--no-warmup", "--simple-io"]
    if threads := os.environ.get("OMP_NUM_THREADS"):
        command += ["--threads", threads]
    return _run(RUNNER, command).rstrip().removesuffix("[end of text]")


def _run(program: str, command: list[Path | str]) -> str:
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace"
    )
    if done.returncode == 0:
        return done.stdout
    print(done.stderr, file=sys.stderr)
    last = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
    if module := re.match(r"ModuleNotFoundError: No module named '(\w+)", last):
        cause = f"llama.cpp's {program} needs the Python module {module[1]}."
        raise CockpitError(cause, "Install it in cockpit's environment.")
    raise CockpitError(f"llama.cpp's {program} failed: {one_line(last).rstrip('.')}.", is_logged=True)
