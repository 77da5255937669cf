"""The palette's way to the commands that have no key. They run beside the app, with no shell."""

import os
import re
import shlex
import signal
import subprocess
import sys
from collections import deque
from contextlib import suppress
from typing import Any

from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.widgets import Static

from cockpit.errors import InputError
from cockpit.text import one_line
from cockpit.ui.dialogs import Ask, Dialog
from cockpit.ui.pane import MUTED, put, styled

COMMANDS = {
    "eval": ("{run} {run}@0", "Compare models on the same examples; RUN@0 is a run's start"),
    "serve": ("{run}", "Serve a model through OpenAI's API"),
    "predict": ("{run} FILE --to OUT.csv", "Add a model's answer to every row of a file"),
    "collect": ("{run} --to good.jsonl", "Keep good episodes as rows, for a warm start"),
    "rescore": ("{run}", "Apply the rewards as they are now to stored rollouts"),
    "data": ("FILE", "Show a source's rows as they will be trained"),
    "env": ("check NAME_OR_URL", "Try an environment"),
    "doctor": ("", "Check the installation"),
    "selftest": ("", "Train random models, to test this machine"),
    "join": ("{run} --node 1", "Lend this machine to a run on several"),
    "watch": ("PATH", "Chart another tool's log"),
}
"""With the arguments to begin from."""
_MOST_LINES = 500
_PROGRESS = re.compile(r"^[a-z].* \d+%$")
"""A line that the next one replaces."""


class Command:
    def __init__(self, words: list[str]) -> None:
        self.label, self.lines = one_line(shlex.join(words), 60), deque[str](maxlen=_MOST_LINES)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "cockpit", *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )

    def stop(self) -> None:
        """As Ctrl-C would. A run that it follows goes on."""
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGINT)


class Output(Dialog[None]):
    BINDINGS = [Binding("x", "stop"), Binding("y", "copy"), Binding("enter,q", "dismiss(None)")]

    def __init__(self, command: Command) -> None:
        super().__init__(f"cockpit {command.label}", "x stop  y copy  esc hide: ctrl+p shows it again")
        self._command = command

    def compose(self) -> ComposeResult:
        yield self.box(VerticalScroll(Static(id="output")))

    def on_mount(self) -> None:
        self.query_one(VerticalScroll).anchor()
        self._show()
        self.set_interval(0.2, self._show)

    def action_stop(self) -> None:
        self._command.stop()

    def action_copy(self) -> None:
        from cockpit.ui.clipboard import copy

        copy(self.app, "".join(list(self._command.lines)))

    def _show(self) -> None:
        status = self._command.process.poll()
        ending = (
            ("Running. It ends when you quit.", MUTED)
            if status is None
            else ("Failed.", "$error")
            if status
            else ("Done.", "$success")
        )
        if status is not None:
            self.query_one(".dialog").border_subtitle = "y copy  esc close"
        put(self.query_one("#output", Static), styled(*list(self._command.lines), ending), resizes=True)


def ask_to_run(app: App[Any], name: str, run: str, started: list[Command]) -> None:
    def start(typed: str | None) -> None:
        if typed is None:
            return
        if name == "watch" or (name, _words(typed)[:1]) == ("env", ["play"]):
            with app.suspend():
                subprocess.run([sys.executable, "-P", "-m", "cockpit", name, *_words(typed)])
            return
        started.append(command := Command([name, *_words(typed)]))
        app.run_worker(lambda: _read(command), thread=True, group="commands")
        app.push_screen(Output(command))

    arguments, about = COMMANDS[name]
    hint = f"{about}. --help lists its options."
    app.push_screen(Ask(f"cockpit {name}", arguments.format(run=run), hint, _words), start)


def _read(command: Command) -> None:
    for line in command.process.stdout or ():
        if command.lines and _PROGRESS.search(command.lines[-1]):
            command.lines.pop()
        command.lines.append(line)


def _words(typed: str) -> list[str]:
    try:
        return list(map(os.path.expanduser, shlex.split(typed)))
    except ValueError as error:
        raise InputError(f"{error}.") from error
