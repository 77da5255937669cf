"""Another tool's metrics: a trainer_state.json, a Trainer's output folder, or a JSON Lines log."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path

from cockpit.errors import InputError
from cockpit.runs.records import Record, parse_lines
from cockpit.runs.tail import Tail

_STEP_KEYS = (
    "step",
    "global_step",
    "current_steps",
    "train/global_step",
    "trainer/global_step",
    "_step",
    "iter",
    "iteration",
)
_STATE = "trainer_state.json"
_LARGEST_STATE = 2**30
_OPENING_OF_A_STATE = re.compile(rb'\s*(\[\s*(\{|$)|\{\s*$|\{.*"log_history"\s*:)')


class ForeignLog:
    total_steps: int | None = None
    is_read = False
    """This says whether the last read reached the end."""
    skipped = 0
    """This counts the lines that are no JSON object, or lack the step that others have."""
    why_empty = "It should be a Trainer's state or folder, or UTF-8 JSON Lines."
    _file: Path | None = None
    _version: object = None
    _tail: Tail | None = None
    _count = 0
    _step_key = ""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise InputError(f"There is no file or folder {path}.")
        self.path = path

    def read(self) -> tuple[list[Record], bool]:
        """Return the next records, and whether they start the log anew."""
        self.is_read = True
        try:
            file = self._newest_file()
            status = file.stat()
        except (FileNotFoundError, ValueError):  # The log is not written yet, or is being replaced.
            return [], False
        version, anew = (file, status.st_mtime_ns, status.st_size), file != self._file
        if version == self._version:
            return [], False
        if anew or self._tail is None:
            self._tail = None if _is_one_document(file) else Tail(file)
            self._file = file
        if self._tail is None:
            self._version = version
            return self._read_state(file, status.st_size)
        lines, rewritten = self._tail.read()
        if anew or rewritten:
            self._count = self.skipped = 0
            self._step_key = ""
        if not lines:
            self._version = version
            count = self._count
            records = list(self._records(parse_lines([self._tail.unfinished])))
            self._count = count  # The unfinished line is read again once it has ended.
            return records, anew or rewritten
        records = list(self._records(parse_lines(lines)))
        self.is_read = False
        self.skipped += sum(1 for line in lines if line.strip()) - len(records)
        return records, anew or rewritten

    def _newest_file(self) -> Path:
        if not self.path.is_dir():
            return self.path
        # A log is written at every step, and a state only at checkpoints.
        if logs := [*self.path.glob("trainer_log.jsonl"), *self.path.glob("metrics.jsonl")]:
            return logs[0]
        saved = self.path.glob(f"checkpoint-*/{_STATE}")
        by_step = sorted(saved, key=lambda file: (len(file.parent.name), file.parent.name))
        states = [*self.path.glob(_STATE), *by_step[-1:]]
        return max(states or self.path.glob("*.jsonl"), key=lambda file: file.stat().st_mtime)

    def _read_state(self, file: Path, size: int) -> tuple[list[Record], bool]:
        if size > _LARGEST_STATE:
            raise InputError(f"{file} is larger than 1 GiB.")
        try:
            state = json.loads(file.read_bytes())
        except (ValueError, RecursionError, FileNotFoundError) as error:  # It may be half written.
            self.why_empty = f"It is not whole JSON: {error}."
            return [], False
        history = state.get("log_history") if isinstance(state, dict) else state
        if not isinstance(history, list):
            raise InputError(f"{file} has no log_history, so it is not a Trainer's state.")
        self.total_steps = state.get("max_steps") if isinstance(state, dict) else None
        self._count = 0
        self._step_key = ""
        return list(self._records([entry for entry in history if isinstance(entry, dict)])), True

    def _records(self, entries: list[Record]) -> Iterator[Record]:
        for entry in entries:
            self._count += 1
            if dict in map(type, entry.values()):
                entry = _flat(entry)
            if not self._step_key:
                self._step_key = next((k for want in _STEP_KEYS for k in entry if k.lower() == want), "")
            try:
                step = int(float(entry.pop(self._step_key))) if self._step_key else self._count
            except (KeyError, ValueError, TypeError, OverflowError):
                continue
            if abs(step) < 2**53:
                self.total_steps = entry.pop("total_steps", self.total_steps)
                entry["step"] = step
                yield entry


def _is_one_document(file: Path) -> bool:
    with file.open("rb") as opened:
        opening = opened.readline(4096).removeprefix(BOM_UTF8)
    return file.name == _STATE or bool(_OPENING_OF_A_STATE.match(opening))


def _flat(entry: Record, prefix: str = "") -> Record:
    flat: Record = {}
    for name, value in entry.items():
        is_table = isinstance(value, dict) and prefix.count("/") < 8
        flat |= _flat(value, f"{prefix}{name}/") if is_table else {prefix + name: value}
    return flat
