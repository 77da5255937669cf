"""The two sides of reinforcement learning, as the trainer sees them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from cockpit.data.rows import Message, Row
from cockpit.rollouts.episode import Episode, Turn

Progress = Callable[[float], None]

REPEATED, RANDOM = "repeating one reply", "random actions"


class Policy(Protocol):
    def reply(
        self, conversations: Sequence[list[Message]], *, greedy: bool = False, rows: Sequence[Row] = ()
    ) -> list[Turn]:
        """`greedy` is for evaluation, and uses its limit on length. `rows` may give tools and options."""

    def overflow(self, messages: list[Message], *, greedy: bool = False) -> int:
        """By how many tokens the messages are too long to be replied to."""


@dataclass
class Batch:
    episodes: list[Episode]
    metrics: dict[str, float] = field(default_factory=dict)


class Task(Protocol):
    notes: dict[str, str]
    total_steps: int

    def collect(self, policy: Policy, step: int, trainer_state: Any) -> Batch:
        """The scored groups of one step, counted from 1."""

    def evaluate(self, policy: Policy, progress: Progress, trainer_state: Any) -> list[Episode]:
        """Greedy episodes on what training never sees, in the same order each time. May be empty."""

    def trivial(
        self, after: list[Episode], progress: Progress, trainer_state: Any
    ) -> dict[str, list[Episode]]:
        """The same episodes for policies that have learned nothing. `after` are the trained policy's."""
