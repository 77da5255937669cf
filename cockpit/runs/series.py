"""Metrics as columns of numbers."""

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cockpit.runs.records import Record

Numbers = NDArray[np.float64]
MOST_METRICS = 2000


class Series:
    def __init__(self, steps: Sequence[float] = (), values: Sequence[float] = ()) -> None:
        self._points = np.empty((2, 0))
        self._count = 0
        self.extend(np.array([steps, values], dtype=float))

    def __len__(self) -> int:
        return self._count

    @property
    def points(self) -> Numbers:
        return self._points[:, : self._count]

    @property
    def steps(self) -> Numbers:
        return self._points[0, : self._count]

    @property
    def values(self) -> Numbers:
        return self._points[1, : self._count]

    def extend(self, points: Numbers) -> None:
        """Add steps and values. A repeated step, as after a restart, replaces everything from there on."""
        if not points.size:
            return
        least_to_come = np.minimum.accumulate(points[0, ::-1])[::-1]
        points = points[:, np.append(points[0, :-1] < least_to_come[1:], True)]
        kept = int(self.steps.searchsorted(points[0, 0]))
        self._count = kept + points.shape[1]
        if self._count > self._points.shape[1]:
            earlier = self._points[:, :kept]
            self._points = np.empty((2, self._count * 3 // 2))
            self._points[:, :kept] = earlier
        self._points[:, kept : self._count] = points

    def between(self, first: float, last: float) -> tuple[Numbers, Numbers]:
        some = slice(self.steps.searchsorted(first), self.steps.searchsorted(last, "right"))
        return self.steps[some], self.values[some]

    def at(self, step: float) -> tuple[int, float] | None:
        """Return the last point up to `step`."""
        index = int(self.steps.searchsorted(step, "right")) - 1
        return (int(self.steps[index]), float(self.values[index])) if index >= 0 else None

    @property
    def latest(self) -> float:
        return float(self.values[-1])


class History(dict[str, Series]):
    def add(self, records: Sequence[Record]) -> None:
        self.extend(columns_of(records))

    def extend(self, columns: dict[str, Numbers]) -> None:
        for name, points in columns.items():
            if name in self or len(self) < MOST_METRICS:
                self.setdefault(name, Series()).extend(points)

    @property
    def first_step(self) -> int:
        return int(min((series.steps[0] for series in self.values()), default=0))

    @property
    def last_step(self) -> int:
        return int(max((series.steps[-1] for series in self.values()), default=0))

    def stage_marks(self) -> list[tuple[int, str]]:
        stage = self.get("stage", Series())
        changes = np.flatnonzero(np.diff(stage.values))[-100:] + 1
        return [(int(stage.steps[index]), f"stage {stage.values[index]:g}") for index in changes]


def columns_of(records: Sequence[Record]) -> dict[str, Numbers]:
    """Return the steps and values of each metric. Non-finite values are kept, and non-numbers dropped."""
    columns, steps = {}, np.fromiter(map(itemgetter("step"), records), float)
    for name in dict.fromkeys(name for shape in dict.fromkeys(map(tuple, records)) for name in shape):
        try:
            points = np.array([steps, np.fromiter(map(float, map(itemgetter(name), records)), float)])
        except (KeyError, ValueError, TypeError, OverflowError):
            having = (record for record in records if name in record)
            points = np.array([(r["step"], n) for r in having if (n := _number(r[name])) is not None]).T
        if name != "step" and points.size:
            columns[name] = points
    return columns


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (ValueError, TypeError):
        return None
    except OverflowError:
        return math.inf
