"""The two sides of reinforcement learning, as the trainer sees them."""

import random
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from cockpit.data.rows import Message, Row
from cockpit.rollouts.episode import Episode, Turn

Result = TypeVar("Result")
Progress = Callable[[float], None]

REPEATED, RANDOM = "repeating one reply", "random actions"


class Policy(Protocol):
    @property
    def is_repeatable(self) -> bool:
        """Whether the same requests give the same turns, if they are made in the same batches."""

    def submit(
        self,
        conversations: Sequence[list[Message]],
        seeds: Sequence[int] | None,
        rows: Sequence[Row] = (),
    ) -> list[Future[Turn]]:
        """Without `seeds` it is greedy, under evaluation's limit on length. `rows` give tools and options."""

    def wait(self, futures: Collection[Future[Any]]) -> None:
        """Until one is done, of its own or of any others. Nothing is sampled unless someone waits."""

    def overflow(self, messages: list[Message], *, greedy: bool = False) -> int:
        """By how many tokens the messages are too long to be replied to."""


def results(policy: Policy, futures: Sequence[Future[Result]]) -> list[Result]:
    for future in futures:
        policy.wait([future])
        future.result()  # the first failure ends the wait
    return [future.result() for future in futures]


def in_order(policy: Policy, futures: Sequence[Future[Result]], progress: Progress) -> list[Result]:
    found: list[Result] = []
    for future in futures:
        progress(len(found) / len(futures))
        found += results(policy, [future])
    return found


@dataclass
class Draw:
    """What a step is to play: a row or an environment's start for each group."""

    step: int
    problems: list[Any]
    another: Callable[[random.Random], Any]
    """One more, at random."""
    metrics: dict[str, float]


@dataclass
class Batch:
    episodes: list[Episode]
    metrics: dict[str, float] = field(default_factory=dict)
    taught: dict[str, bool] = field(default_factory=dict)
    """With resampling, by the key of each problem that was played: whether its rewards differed."""


class Task(Protocol):
    notes: dict[str, str]
    total_steps: int
    has_selection: bool

    def draw(self, step: int) -> Draw:
        """Steps count from 1."""

    def key_of(self, problem: Any) -> str:
        """Equal for problems that are likely to be as hard as each other."""

    def play(self, policy: Policy, problems: list[Any], seed: int, trainer_state: Any) -> Batch:
        """`rl.generations` scored episodes for each problem, in order. Several threads may play at once."""

    def record(self, step: int, metrics: dict[str, float]) -> None:
        """Of each step, in order."""

    def evaluate(
        self, policy: Policy, progress: Progress, trainer_state: Any, selecting: bool = False
    ) -> list[Episode]:
        """Greedy episodes on what training never sees, in the same order each time. May be empty.

        `selecting` asks for those on which the best checkpoint is chosen, if it has others for that.
        """

    def trivial(
        self, after: list[Episode], progress: Progress, trainer_state: Any
    ) -> dict[str, list[Episode]]:
        """The same episodes for policies that have learned nothing. `after` are the trained policy's."""
