"""A search's folder. Its trials are ordinary runs, so it holds only what they were given and how they did."""

import time
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path

from cockpit.config.table import Values
from cockpit.files import read_json, write_json
from cockpit.home import home
from cockpit.runs import lock
from cockpit.runs.digests import Digests


class TrialOutcome(StrEnum):
    OPEN = "open"
    FINISHED = "finished"
    PRUNED = "pruned"
    FAILED = "failed"


@dataclass
class Trial:
    run: str
    point: list[int]
    """The trial's place on each axis."""
    outcome: TrialOutcome = TrialOutcome.OPEN
    step: int = 0
    """The step of its latest score."""
    reports: list[float] = field(default_factory=list)
    """What the pruner was told at each score in mid-run. Higher is better, as it is for `value`."""
    value: float | None = None
    seconds: float = 0.0
    cause: str | None = None

    @property
    def rank(self) -> tuple[bool, float, int, list[float]]:
        """Finished trials rank by their values, and the others below them by how far they came."""
        return self.value is not None, self.value or 0.0, len(self.reports), self.reports[-1:]


@dataclass
class SearchRecord:
    job: Values
    axes: list[list[str]]
    """Each axis is a list of assignments to one key."""
    first: list[int]
    score: str
    devices: int
    """The number of trials that the machine can train at once."""
    inputs: Digests
    directory: str
    """Every trial works in this folder, since the user's code may use relative paths."""
    trials: list[Trial] = field(default_factory=list)
    winner: str | None = None
    ending: str | None = None
    """Why the search last ended."""

    def assignments(self, point: list[int]) -> list[str]:
        return [axis[index] for axis, index in zip(self.axes, point, strict=True)]


@dataclass(frozen=True)
class Search:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def log_file(self) -> Path:
        return self.folder / "search.log"

    def is_alive(self) -> bool:
        return bool(lock.is_held(self.folder))

    def read(self) -> SearchRecord:
        stored = read_json(self.folder / "search.json")
        trials = [Trial(**trial | {"outcome": TrialOutcome(trial["outcome"])}) for trial in stored["trials"]]
        return SearchRecord(**stored | {"trials": trials})

    def write(self, record: SearchRecord) -> None:
        write_json(self.folder / "search.json", asdict(record))

    def deadline(self) -> float:
        return read_json(self.folder / "deadline.json")

    def allow(self, seconds: float) -> None:
        """Set the time that is left. It has a file of its own, so that a live search can be given more."""
        write_json(self.folder / "deadline.json", time.time() + seconds)


def searches_folder() -> Path:
    return home() / "searches"


def search_named(name: str) -> Search | None:
    folder = searches_folder() / name
    return Search(folder) if folder.name == name and (folder / "search.json").is_file() else None
