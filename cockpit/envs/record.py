"""What a run found out about its environment when it began, so that it resumes with the same."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from cockpit.files import read_json, write_json


class Record:
    def __init__(self, file: Path | None) -> None:
        """Without a file, as in a check, nothing is kept."""
        self._file = file
        self._values: dict[str, Any] = (file and read_json(file)) or {}

    def kept(self, name: str, find: Callable[[], Any]) -> Any:
        if self._values.get(name) is None:
            self._values[name] = find()
        return self._values[name]

    def save(self) -> None:
        if self._file:
            write_json(self._file, self._values)
