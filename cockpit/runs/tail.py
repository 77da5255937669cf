"""Following a file that grows, and that a resume may cut back."""

import io
from pathlib import Path

from cockpit.errors import InputError
from cockpit.files import MAX_LINE

_CHUNK = 250_000  # This much is parsed in a few milliseconds, during which the screen waits.


class Tail:
    def __init__(self, path: Path, last_bytes: int | None = None) -> None:
        """Start at the beginning of the file, or at the first line within its `last_bytes`."""
        self._path = path
        self._offset = 0
        self._last_line = b""
        self.unfinished = b""
        """This holds what follows the last whole line."""
        if last_bytes is not None and path.exists() and path.stat().st_size > last_bytes:
            with path.open("rb") as file:
                file.seek(-last_bytes, io.SEEK_END)
                file.readline()
                self._offset = file.tell()

    @property
    def share_read(self) -> float:
        return self._offset / max(self._path.stat().st_size, 1) if self._path.exists() else 1.0

    def read(self) -> tuple[list[bytes], bool]:
        """Return the next whole lines, and whether the file was rewritten so that they start it anew."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset - len(self._last_line))
                rewritten = file.read(len(self._last_line)) != self._last_line
                if rewritten:
                    self._offset = file.seek(0)
                    self._last_line = b""
                chunk = file.read(_CHUNK) + file.readline(MAX_LINE)
        except FileNotFoundError:
            return [], False
        lines = io.BytesIO(chunk).readlines()
        if lines and len(lines[-1]) >= MAX_LINE:
            raise InputError(f"{self._path} has a line of more than {MAX_LINE:,} bytes.")
        self.unfinished = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
        if lines:
            self._offset += sum(map(len, lines))
            self._last_line = lines[-1]
        return lines, rewritten
