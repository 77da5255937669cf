"""The players of rows. The simplest asks the model once."""

from collections.abc import Sequence
from dataclasses import dataclass

from cockpit.data.rows import Row, Unfit, conversation, subject_of
from cockpit.data.schemas import Schema
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.scheduler import Play, Player, Prompt, Seat
from cockpit.runs.digests import digest
from cockpit.usercode.outages import BackOff, sleep

MOST_AT_ONCE = 1024
"""This many episodes fill any batch. Of a large file, the other rows wait and are not yet tokenized."""


@dataclass(frozen=True)
class Problem:
    row: Row
    system: str | None
    code_seed: int = 0
    """The seed of the user's code. A group shares it, so that its episodes begin alike."""

    @property
    def subject(self) -> str:
        return subject_of(conversation(self.row["prompt"], None))


class RowPlayer(Player):
    """A player whose problems are rows."""

    notes: dict[str, str] = {}
    tools: list[Schema] | None = None
    """The schemas of the tools that every prompt offers."""
    columns: Sequence[str] = ()
    """The names that its episodes offer to rewards, beside the row's columns."""
    has_reward = False
    """Whether the user's code may score an episode itself."""

    def close(self) -> None:
        """End any processes that it has started."""


class SingleTurn(RowPlayer):
    def __init__(self) -> None:
        super().__init__(MOST_AT_ONCE, BackOff(0, sleep))

    def play(self, problem: Problem, seat: Seat) -> Play:
        messages = conversation(problem.row["prompt"], problem.system)
        reply = yield Prompt(messages, episode_seed(seat), problem.row)
        if isinstance(reason := reply.exception(), Unfit):
            error, nothing = f"It did not take the prompt: {reason}.", Turn.written(problem.subject, "")
            return Episode(0, problem.subject, [nothing], error=error, is_failure=True)
        return Episode(0, problem.subject, [reply.result()])


def episode_seed(seat: Seat) -> int | None:
    return None if seat.seed is None else digest(seat.seed, seat.index)


def turn_seed(seat: Seat, turn: int) -> int | None:
    return None if seat.seed is None else digest(episode_seed(seat), turn)
