"""The entry point of every worker: `python -m cockpit.workers DESCRIPTOR NAME`. The name is only for `ps`."""

import os
import pickle
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue

from cockpit.errors import CockpitError, explain
from cockpit.text import without_secrets
from cockpit.workers.protocol import (
    INTERRUPT,
    Call,
    Listener,
    Note,
    Part,
    Progress,
    Result,
    WorkerSetup,
    interrupted,
)

_SECONDS_BETWEEN_NEWS = 0.1


class _Server:
    def __init__(self, owner: Connection) -> None:
        self._owner = owner
        self._setup: WorkerSetup = owner.recv()
        self._calls = SimpleQueue[bytes]()
        self._sending = threading.Lock()
        self._last_progress = "", 0.0

    def serve(self) -> None:
        tempfile.tempdir = str(self._setup.scratch)  # The owner removes it, as a killed process cannot.
        threading.Thread(target=self._listen, daemon=True).start()
        listener = Listener(self._send_progress, self._send_note, part=lambda value: self._send(Part(value)))
        while True:
            message = self._calls.get()
            try:
                call: Call = pickle.loads(message)
                self._send(Result(call.handler(listener, *call.arguments)))
            except Exception as error:
                traceback.print_exc()
                failure = explain(error, self._setup.situation)
                failure.cause = without_secrets(failure.cause)
                failure.advice = without_secrets(failure.advice)
                self._send(failure)

    def _listen(self) -> None:
        """Take messages until the owner has gone. Calls stay pickled, as opening one imports its handler."""
        with suppress(EOFError, OSError):
            while True:
                if (message := self._owner.recv_bytes()) == INTERRUPT:
                    interrupted.set()
                else:
                    interrupted.clear()
                    self._calls.put(message)
        for folder in self._setup.leftovers:
            shutil.rmtree(folder, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)

    def _send_progress(self, doing: str, share: float | None) -> None:
        last_doing, last_time = self._last_progress
        if doing != last_doing or time.monotonic() - last_time > _SECONDS_BETWEEN_NEWS:
            self._last_progress = doing, time.monotonic()
            self._send(Progress(doing, share))

    def _send_note(self, text: str) -> None:
        self._send(Note(without_secrets(text)))

    def _send(self, record: Progress | Note | Part | Result | CockpitError) -> None:
        with self._sending, suppress(ConnectionError):  # The listening thread then ends this process.
            self._owner.send(record)


def main() -> None:
    owner = Connection(int(sys.argv[1]))
    os.set_inheritable(owner.fileno(), False)
    os.register_at_fork(after_in_child=owner.close)  # Otherwise the owner would wait for forks too.
    _Server(owner).serve()


if __name__ == "__main__":
    main()
