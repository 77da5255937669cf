"""The owner's end of a worker process."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from cockpit.errors import CockpitError, Situation
from cockpit.home import home
from cockpit.logs import Log
from cockpit.text import one_line
from cockpit.workers.protocol import INTERRUPT, Call, Listener, Note, Part, Progress, Result, WorkerSetup

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")
OUTSIDE_A_RUN = Situation(retry="try again")


class WorkerEnded(CockpitError):
    """A worker has ended before its result, because it crashed or was closed."""

    def __init__(self, cause: str, advice: str, status: int) -> None:
        super().__init__(cause, advice)
        self.status = status


class Worker:
    """A process that calls handlers, one at a time. It ends with its owner, and Ctrl-C does not reach it."""

    def __init__(
        self,
        name: str,
        environment: dict[str, str],
        situation: Situation = OUTSIDE_A_RUN,
        *,
        keeps_log: bool = True,
        leftovers: Sequence[Path] = (),
    ) -> None:
        """Start the process. A kept log is NAME.log in the home. The `leftovers` are removed when it ends."""
        scratch = Path(tempfile.mkdtemp(prefix="cockpit-"))
        self._name = name
        self._keeps_log = keeps_log
        self._leftovers = [scratch, *leftovers]
        self._log = Log(home() / f"{name}.log" if keeps_log else scratch / "log")
        self._connection, theirs = multiprocessing.Pipe()
        with self._log as output, theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", __package__, str(theirs.fileno()), name],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        situation = replace(situation, log=str(self._log.path)) if keeps_log else situation
        self._connection.send(WorkerSetup(situation, scratch, self._leftovers))

    def call(
        self,
        listener: Listener,
        handler: Callable[Concatenate[Listener, Arguments], Value],
        *arguments: Arguments.args,
        **_: Arguments.kwargs,
    ) -> Value:
        """Return the handler's result, or raise its error. The listener gets all that comes before.

        Pass arguments by position. `**_` is there only because ParamSpec requires it.
        """
        parts = self.parts(listener, handler, *arguments, **_)
        while True:
            try:
                part = next(parts)
            except StopIteration as end:
                return end.value
            listener.part(part)

    def parts(
        self,
        listener: Listener,
        handler: Callable[Concatenate[Listener, Arguments], Value],
        *arguments: Arguments.args,
        **_: Arguments.kwargs,
    ) -> Generator[Any, None, Value]:
        """Call a handler, and yield the parts of its result as they come."""
        with suppress(ConnectionError):  # Receiving then shows that the process has ended.
            self._connection.send(Call(handler, arguments))
        listener.started(self)
        while True:
            match self._receive():
                case Progress(doing, share):
                    listener.status(doing, share)
                case Note(text):
                    listener.note(text)
                case Part(value):
                    yield value
                case Result(value):
                    return value
                case CockpitError() as error:
                    raise error

    def interrupt(self) -> None:
        with suppress(ConnectionError):
            self._connection.send_bytes(INTERRUPT)

    def close(self) -> None:
        """End the process and whatever it has started. Any thread may call this."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        for folder in self._leftovers:
            shutil.rmtree(folder, ignore_errors=True)

    def _receive(self) -> object:
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            status = self._process.wait()
        advice = f"See {self._log.path}."
        if not self._keeps_log:
            advice = ""
            with suppress(FileNotFoundError):  # Closing the worker removes the log.
                if lines := self._log.lines():
                    advice = one_line(f"It said: {lines[-1]}")
        raise WorkerEnded(f"The {self._name} process ended, perhaps for lack of memory.", advice, status)
