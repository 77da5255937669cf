"""Copying to the clipboard of the machine that the person sits at, through the terminal (OSC 52)."""

import os
import subprocess
from contextlib import suppress
from typing import Any

from textual.app import App

from cockpit.text import counted, plain


def copy(app: App[Any], text: str) -> None:
    text = plain(text)
    app.copy_to_clipboard(text)
    if os.environ.get("TMUX"):  # by default tmux ignores a program's OSC 52, but sends its own
        with suppress(OSError, subprocess.TimeoutExpired):
            command = ["tmux", "load-buffer", "-w", "-"]
            subprocess.run(command, input=text.encode(), capture_output=True, timeout=2)
    app.notify(f"Copied {counted(len(text), 'character')}.", timeout=2)
