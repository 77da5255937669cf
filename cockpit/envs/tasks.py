"""An environment's tasks, and which of their rows are trained on or held out."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Literal

from cockpit.config.env import Env
from cockpit.envs.interface import ResetArguments
from cockpit.errors import InputError, suggest

Role = Literal["both", "train", "held_out"]

_FEWEST_TO_SPLIT = 10


@dataclass
class EnvTask:
    arguments: ResetArguments = field(default_factory=dict)
    """The arguments of every reset."""
    key: str | None = None
    """The reset argument that chooses a row. Without one, rows are starts that a reset must come upon."""
    rows: list[Any] | int = 0
    """A number stands for that many indices."""
    role: Role = "both"
    descriptions: dict[str, str] = field(default_factory=dict)
    """What to do, for a server whose observations do not say. The key is a row, or "" for the whole task."""

    @property
    def size(self) -> int:
        return self.rows if isinstance(self.rows, int) else len(self.rows)

    def row(self, place: int) -> Any:
        """Return the row at a place. Rows that an argument chooses are spread out, as servers sort them."""
        index = place % self.size
        if self.key:
            index = index * _stride(self.size) % self.size
        return index if isinstance(self.rows, int) else self.rows[index]

    def reset_arguments(self, place: int) -> ResetArguments:
        return self.arguments | ({self.key: self.row(place)} if self.key else {})

    def split(self, wanted: int) -> tuple[Sequence[int], Sequence[int]]:
        """Return the places of the training rows and of the evaluation rows. Too few rows serve for both."""
        places = range(self.size)
        if self.role != "both" or self.size < _FEWEST_TO_SPLIT:
            return places, places[:wanted]
        held_out = min(wanted, self.size // 5)
        return places[held_out:], places[:held_out]

    @property
    def holds_rows_out(self) -> bool:
        return self.role != "both" or self.size >= _FEWEST_TO_SPLIT


def chosen_tasks(env: Env, offered: dict[str, EnvTask]) -> dict[str, EnvTask]:
    """Return the tasks to train on, and after them the server's split for evaluation if it has one."""
    names = env.tasks if isinstance(env.tasks, list) else [n for n, t in offered.items() if t.role == "both"]
    if not names:
        raise InputError(
            f"The server has no split to train on, only {', '.join(offered)}.",
            f"To train on one all the same, set env.tasks = {json.dumps(list(offered)[:1])}.",
            key="env.tasks",
        )
    staged = [name for stage in env.curriculum for name in stage.tasks]
    for key, wanted, known in (("tasks", names, list(offered)), ("curriculum", staged, names)):
        if name := next((name for name in wanted if name not in known), None):
            raise InputError(f"There is no task {name}.", suggest(name, known), key=f"env.{key}")
    held_out = [name for name, task in offered.items() if task.role == "held_out" and name not in names][:1]
    role: Role = "train" if held_out else "both"
    trained = {name: replace(offered[name], role=role) for name in names}
    return trained | {name: offered[name] for name in held_out}


def _stride(size: int) -> int:
    """Return a step length that visits every index once. The golden ratio spreads them most evenly."""
    return next(step for step in count(round(size * 0.618)) if math.gcd(step, size) == 1)
