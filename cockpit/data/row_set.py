"""A run's own copy of its rows, read back in an order fixed by the seed and the step."""

import json
import random
from array import array
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from cockpit.data.rows import Row
from cockpit.data.seeds import digest
from cockpit.files import read_json


class RowSet:
    def __init__(self, folder: Path, seed: int) -> None:
        self.account: dict[str, Any] = read_json(folder / "split.json")
        self._file = folder / "rows.jsonl"
        self._seed = seed
        self._train = array("q", (folder / "train.bin").read_bytes())
        self._epoch = lru_cache(maxsize=2)(self._shuffled)
        self.columns: list[str] = self.account["columns"]
        self.notes: dict[str, str] = self.account["notes"]
        self.fits: Callable[[Row, int], bool] = lambda row, step: True
        """Asked of each row that is drawn, where only a sample was checked beforehand."""

    def __len__(self) -> int:
        return len(self._train)

    def for_step(self, step: int, count: int) -> list[Row]:
        """The rows of a step, counted from 1. Epochs run into each other, so a short list cycles."""
        slots = (divmod(slot, len(self)) for slot in range((step - 1) * count, step * count))
        rows = self._rows(self._epoch(epoch)[position] for epoch, position in slots)
        if self.account.get("unchecked"):
            chance = random.Random(digest(self._seed, "replacements", step))
            for index in range(count):
                while not self.fits(rows[index], step):
                    [rows[index]] = self._rows([chance.choice(self._train)])
        return rows

    def held_out(self) -> list[Row]:
        return self._rows(self.account["held_out"])

    def _shuffled(self, epoch: int) -> "array[int]":
        return array("q", random.Random(digest(self._seed, "epoch", epoch)).sample(self._train, len(self)))

    def _rows(self, offsets: Iterable[int]) -> list[Row]:
        rows = []
        with self._file.open("rb") as file:
            for offset in offsets:
                file.seek(offset)
                rows.append(json.loads(file.readline()))
        return rows
