"""Both ends of a child process that speaks JSON Lines through its standard streams."""

import atexit
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from cockpit.errors import CockpitError, InputError
from cockpit.logs import Log
from cockpit.text import without_secrets

_SECONDS_FOR_EXIT_HANDLERS = 60
_SCRATCH_VARIABLE = "COCKPIT_SCRATCH"


class Child:
    """The owner's end. Ctrl-C does not reach the child, since that is for the owner to interpret."""

    def __init__(self, module: str, *arguments: str, environment: dict[str, str], log: Path | None) -> None:
        """Without a `log`, it has one that is removed with its other temporary files."""
        self._scratch = tempfile.TemporaryDirectory(prefix="cockpit-", ignore_cleanup_errors=True)
        self._log_name = str(log or "the log")
        self.log = Log(log or Path(self._scratch.name, "log"))
        with self.log as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *arguments],
                env=environment | {_SCRATCH_VARIABLE: self._scratch.name},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                text=True,
                start_new_session=True,
            )

    def send(self, message: Any) -> None:
        with suppress(BrokenPipeError):  # reading then shows that the process has ended
            print(json.dumps(message), file=self._process.stdin, flush=True)

    def messages(self) -> Iterator[dict[str, Any]]:
        """Until the child ends. An error that it reports is raised here."""
        assert self._process.stdout
        for message in map(json.loads, self._process.stdout):
            if "cause" not in message:
                yield message
                continue
            cause, remedy = message["cause"], message["remedy"].replace("the log", self._log_name)
            raise (
                InputError(cause, remedy, key=message["key"])
                if "key" in message
                else CockpitError(cause, remedy)
            )

    def wait(self) -> int:
        return self._process.wait()

    def close(self) -> None:
        """Ends it, with whatever it has started."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._scratch.cleanup()


def as_message(error: CockpitError) -> dict[str, str]:
    key = {"key": error.key} if isinstance(error, InputError) else {}
    return {"cause": without_secrets(error.cause), "remedy": without_secrets(error.remedy)} | key


def private_output() -> Callable[..., None]:
    """Returns the one way to write to the owner, a JSON object a line. Other printing goes to the log."""
    _use_scratch()
    out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    os.register_at_fork(after_in_child=out.close)  # or the owner would wait for a reward's workers too
    return lambda **fields: print(json.dumps(fields), file=out, flush=True)


@cache
def _use_scratch() -> str | None:
    """Put temporary files into the folder that the owner removes, since a killed process removes nothing."""
    if scratch := os.environ.pop(_SCRATCH_VARIABLE, None):
        tempfile.tempdir = scratch
    return scratch


def remove_scratch() -> None:
    """Do what the owner would have done, once it has gone."""
    if scratch := _use_scratch():
        shutil.rmtree(scratch, ignore_errors=True)


def end_with_owner(last_act: Callable[[], None] = lambda: None) -> None:
    def wait() -> None:
        os.read(0, 1)  # returns when the owner has gone, however it went
        remove_scratch()
        last_act()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def exit_process(status: int) -> NoReturn:
    """As a script ends, but without waiting for threads or workers that the user's code has left."""
    timer = threading.Timer(_SECONDS_FOR_EXIT_HANDLERS, os._exit, [status])
    timer.start()
    for worker in multiprocessing.active_children():
        if not worker.daemon:  # multiprocessing's exit handler ends the others, but would wait for these
            worker.kill()
    atexit._run_exitfuncs()  # loggers such as wandb write their last records there
    os._exit(status)
