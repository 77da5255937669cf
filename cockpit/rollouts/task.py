"""What there is to play: the problems of each training step, and how their episodes are scored."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, Protocol

from cockpit.rollouts.episode import Episode
from cockpit.rollouts.scheduler import Player

UNTRAINED = SimpleNamespace(global_step=0, max_steps=1, epoch=0.0)
"""The `trainer_state` that rewards get outside a run."""


@dataclass
class Batch:
    episodes: list[Episode]
    metrics: dict[str, float] = field(default_factory=dict)
    taught: dict[str, bool] = field(default_factory=dict)
    """Whether the rewards of each problem differed, by the problem's key. Only resampling fills it."""


@dataclass
class ProblemSet:
    """Problems that a player plays once each, and the way to score their episodes."""

    player: Player
    problems: Sequence[Any]
    score: Callable[[list[Episode], Any], Batch] = lambda episodes, trainer_state: Batch(episodes)


@dataclass
class Draw:
    """What a step is to play: a row or an environment's start for each group."""

    step: int
    problems: list[Any]
    another: Callable[[random.Random], Any]
    """A function that draws one more problem at random."""
    metrics: dict[str, float]


class Task(Protocol):
    """The training problems of an RL job."""

    notes: dict[str, str]
    total_steps: int

    def draw(self, step: int) -> Draw:
        """Return the problems of a step. Steps count from 1."""

    def groups(self, problems: list[Any], seed: int) -> ProblemSet:
        """Return a group of `rl.generations` episodes to play for each problem."""

    def key_of(self, problem: Any) -> str:
        """Return a key that is equal for problems which are likely to be as hard as each other."""

    def record(self, step: int, metrics: dict[str, float]) -> None:
        """Take in the metrics of a finished step. Steps come in order."""
