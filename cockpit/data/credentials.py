"""Finding rows that hold a credential, which a model may learn and repeat. The scanner is Kingfisher."""

import json
import shutil
import string
import subprocess
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kingfisher import get_binary_path

from cockpit.data.audit import Findings
from cockpit.data.rows import Row
from cockpit.text import one_line

_ALPHANUMERIC = (string.ascii_letters + string.digits).encode()
_AS_LETTER_A = bytes.maketrans(_ALPHANUMERIC, b"a" * len(_ALPHANUMERIC))
_SHORTEST_KEY = b"a" * 16
_BYTES_A_FILE, _SECONDS_A_FILE = 2**24, 60
# By default the scanner would send each key to its provider to try it, and would look for an update.
_OFFLINE = ("--no-validate", "--no-update-check")
_OPTIONS = ("--redact", "--no-dedup", "--no-ignore", "--turbo", "--quiet", "--format", "jsonl")
_CLEAN, _FOUND = 0, 200


class CredentialScan:
    """Only rows with a long unbroken word or a login in a URL are scanned, so most data starts no scanner."""

    def __init__(self, scratch: Path) -> None:
        self._folder = scratch / "scanned"
        self._files: list[_ScannedFile] = []

    def add(self, row: Row, line: bytes, place: str) -> None:
        """Add a row, of which `line` is the JSON."""
        if _SHORTEST_KEY not in line.translate(_AS_LETTER_A) and not (b"://" in line and b"@" in line):
            return
        text = "\n".join(_texts_in({key: value for key, value in row.items() if key != "images"}))
        data = text.replace("\0", " ").encode(errors="replace") + b"\n"
        if not self._files or self._files[-1].size > _BYTES_A_FILE:
            self._folder.mkdir(exist_ok=True)
            self._files.append(_ScannedFile(self._folder / f"{len(self._files)}.txt"))
        self._files[-1].add(data, place)

    def found(self) -> Findings:
        """Return each such row's place and the kind of its credential, but never the credential."""
        if not self._files:
            return {}
        command = [get_binary_path(), "scan", ".", *_OFFLINE, *_OPTIONS]
        seconds = _SECONDS_A_FILE * (len(self._files) + 1)
        try:
            done = subprocess.run(
                command,
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=seconds,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return {"unscanned": [one_line(str(error)[-300:])]}
        if done.returncode not in (_CLEAN, _FOUND):
            return {"unscanned": [one_line(done.stderr[-300:]) or f"its status was {done.returncode}"]}
        hits = sorted(
            (int(Path(hit["finding"]["path"]).stem), hit["finding"]["line"], hit["rule"]["name"])
            for hit in map(json.loads, done.stdout.splitlines())
            if "finding" in hit
        )
        kinds = {self._files[number].place_of(line): kind for number, line, kind in hits}
        return {"credentials": [f"{place} ({kind})" for place, kind in kinds.items()]} if kinds else {}

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


class _ScannedFile:
    """The text of some rows, and the line at which each begins."""

    def __init__(self, path: Path) -> None:
        self.size = 0
        self._path = path
        self._next_line = 1
        self._first_lines = array("q")
        self._places: list[str] = []

    def add(self, data: bytes, place: str) -> None:
        with self._path.open("ab") as file:
            self.size += file.write(data)
        self._first_lines.append(self._next_line)
        self._places.append(place)
        self._next_line += data.count(b"\n")

    def place_of(self, line: int) -> str:
        return self._places[bisect_right(self._first_lines, line) - 1]


def _texts_in(value: Any, key: str = "") -> Iterator[str]:
    """Yield each text after its key, since some credentials are known only by their name."""
    if isinstance(value, str):
        yield f"{key}: {value}"
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _texts_in(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item, key)
