"""The palette's way to the commands that have no key. No shell sees what is typed."""

import os
import shlex
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.widgets import Static

from cockpit.errors import InputError, Situation, explain
from cockpit.text import one_line
from cockpit.ui.clipboard import copy
from cockpit.ui.dialogs import Ask, Dialog
from cockpit.ui.pane import MUTED, put, styled
from cockpit.workers.protocol import Closable, Listener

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
"""Each command has the arguments that its dialog begins with, and a description."""
_MOST_LINES = 500
RunCommand = Callable[[list[str], Listener], int]
"""A function that parses a command's words, calls `api`, and returns the exit status."""


class Command:
    """A command that runs on a thread of the app. Its lines and its progress come as records."""

    def __init__(self, words: list[str], run: RunCommand) -> None:
        self.label = one_line(shlex.join(words), 60)
        self.lines = deque[str](maxlen=_MOST_LINES)
        self.progress = ""
        self.status: int | None = None
        self.is_stopped = False
        self._work: list[Closable] = []
        threading.Thread(target=self._run, args=[words, run], daemon=True).start()

    def stop(self) -> None:
        """Stop the command as Ctrl-C would. A run that it follows goes on."""
        self.is_stopped = self.status is None
        for work in list(self._work):
            work.close()

    def _run(self, words: list[str], run: RunCommand) -> None:
        status = 1
        try:
            status = run(words, Listener(self._show_progress, self._add_line, self._keep))
        except KeyboardInterrupt:
            pass
        except Exception as error:
            if not self.is_stopped:
                self.lines.append(str(explain(error, Situation(retry="try again"))))
        self.progress = ""
        self.status = status

    def _show_progress(self, doing: str, share: float | None) -> None:
        self.progress = doing if share is None else f"{doing} {share:.0%}"

    def _add_line(self, text: str) -> None:
        if self.is_stopped:
            raise KeyboardInterrupt
        self.progress = ""
        self.lines.extend(text.split("\n"))

    def _keep(self, work: Closable) -> None:
        self._work.append(work)
        if self.is_stopped:
            raise KeyboardInterrupt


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
        copy(self.app, "\n".join(list(self._command.lines)))

    def _show(self) -> None:
        command = self._command
        if command.status is None and not command.is_stopped:
            ending = "Running. It ends when you quit.", MUTED
        else:
            self.query_one(".dialog").border_subtitle = "y copy  esc close"
            ending = ("Failed.", "$error") if command.status else ("Done.", "$success")
            ending = ("Stopped.", MUTED) if command.is_stopped else ending
        lines = [*list(command.lines), command.progress] if command.progress else list(command.lines)
        put(self.query_one("#output", Static), styled(*(f"{line}\n" for line in lines), ending), resizes=True)


def ask_to_run(app: App[Any], name: str, run: str, run_command: RunCommand, started: list[Command]) -> None:
    def start(typed: str | None) -> None:
        if typed is None:
            return
        words = [name, *_words(typed)]
        if name == "watch" or words[:2] == ["env", "play"]:  # These take over the terminal.
            with app.suspend():
                subprocess.run([sys.executable, "-P", "-m", "cockpit", *words])
        else:
            started.append(Command(words, run_command))
            app.push_screen(Output(started[-1]))

    arguments, about = COMMANDS[name]
    hint = f"{about}. --help lists its options."
    app.push_screen(Ask(f"cockpit {name}", arguments.format(run=run), hint, _words), start)


def _words(typed: str) -> list[str]:
    try:
        return list(map(os.path.expanduser, shlex.split(typed)))
    except ValueError as error:
        raise InputError(f"{error}.") from error
