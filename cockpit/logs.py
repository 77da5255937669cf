"""The log of a process that cockpit starts. Only its user can read it, it holds no secret, and it is bounded.

A small process copies the output to the file. A thread could not: native code that prints while it holds the
interpreter's lock would fill the pipe, and then wait for that thread for ever.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

from cockpit.text import secret_values

MOST_BYTES = 16 * 2**20
_FIRST_BYTES, _LAST_BYTES = 2**20, 4 * 2**20
_CHUNK = 2**16
_SECONDS_TO_FINISH = 2


class Log:
    """A log file. As a context, it gives the stream for a process, and copies until that process ends."""

    def __init__(self, path: Path, *, appends: bool = False, echoes: bool = False) -> None:
        """Start the copier. With `echoes`, the output also goes to this process's standard output."""
        self.path = path
        flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | (0 if appends else os.O_TRUNC)
        with os.fdopen(os.open(path, flags, 0o600), "ab") as file:
            self._copier = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(file.fileno())],
                stdin=subprocess.PIPE,
                stdout=None if echoes else subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[file.fileno()],
                start_new_session=True,
            )
        self._reaper = threading.Thread(target=self._copier.wait, daemon=True)
        self._reaper.start()

    def __enter__(self) -> IO[bytes]:
        assert self._copier.stdin
        return self._copier.stdin

    def __exit__(self, *_: object) -> None:
        assert self._copier.stdin
        self._copier.stdin.close()

    def lines(self) -> list[str]:
        """Return what a process wrote before it ended."""
        self._reaper.join(_SECONDS_TO_FINISH)
        return self.path.read_text(errors="replace").strip().splitlines()


def _copy(file: int) -> None:
    secrets, held = list(map(os.fsencode, secret_values())), b""
    while chunk := os.read(0, _CHUNK):
        text = held + chunk
        for secret in secrets:
            text = text.replace(secret, b"***")
        end = len(text) - max((_begun(secret, text) for secret in secrets), default=0)
        _write(file, text[:end])
        held = text[end:]
    _write(file, held)


def _begun(secret: bytes, text: bytes) -> int:
    """Return how many bytes at the end of the text may be the beginning of the secret."""
    return next((n for n in range(len(secret) - 1, 0, -1) if text.endswith(secret[:n])), 0)


def _write(file: int, text: bytes) -> None:
    """Write to the log and the terminal. Neither a full disk nor a closed terminal may stop the process."""
    with suppress(OSError):
        os.write(file, text)
        if (size := os.fstat(file).st_size) > MOST_BYTES:
            last = os.pread(file, _LAST_BYTES, size - _LAST_BYTES)
            os.ftruncate(file, _FIRST_BYTES)
            os.write(file, b"\n[The log grew too long, so its middle was removed.]\n" + last)
    with suppress(OSError):
        os.write(1, text)


if __name__ == "__main__":
    # A shutdown signals every process, and the trainer then still has a checkpoint to report.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    _copy(int(sys.argv[1]))
