"""Both ends of a child process that speaks JSON Lines through its standard streams."""

import atexit
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any, NoReturn

from cockpit.errors import CockpitError, InputError

_SECONDS_FOR_EXIT_HANDLERS = 60


class Child:
    """The owner's end. Ctrl-C does not reach the child, since that is for the owner to interpret."""

    def __init__(self, module: str, *arguments: str, environment: dict[str, str], log: IO[str]) -> None:
        # A temporary log has a descriptor for a name.
        self._log_name = log.name if str(log.name).startswith("/") else "the log"
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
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


def as_message(error: CockpitError) -> dict[str, str]:
    key = {"key": error.key} if isinstance(error, InputError) else {}
    return {"cause": error.cause, "remedy": error.remedy} | key


def private_output() -> Callable[..., None]:
    """Returns the one way to write to the owner, a JSON object a line. Other printing goes to the log."""
    out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    os.register_at_fork(after_in_child=out.close)  # or the owner would wait for a reward's workers too
    return lambda **fields: print(json.dumps(fields), file=out, flush=True)


def end_with_owner(last_act: Callable[[], None] = lambda: None) -> None:
    def wait() -> None:
        os.read(0, 1)  # returns when the owner has gone, however it went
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
