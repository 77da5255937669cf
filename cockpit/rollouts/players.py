"""What makes an episode of a row: one reply, a loop of tool calls, or the user's agent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from cockpit.data.rows import Row, conversation, subject_of
from cockpit.errors import Outage
from cockpit.rollouts.episode import Episode
from cockpit.rollouts.outages import BackOff
from cockpit.rollouts.task import Policy, Progress, in_order


@dataclass(frozen=True)
class Problem:
    row: Row
    system: str | None
    seed: int | None
    """Of the sampling. Without one it is greedy."""
    start: int
    """Seeds the user's code. A group shares it, so that its episodes begin alike."""

    @property
    def subject(self) -> str:
        return subject_of(conversation(self.row["prompt"], None))


class Player(Protocol):
    notes: dict[str, str] = {}
    tools: list[dict[str, Any]] | None = None
    """The schemas that every prompt has."""
    columns: Sequence[str] = ()
    """What its episodes offer to rewards, beside the row's columns."""
    has_reward: bool = False
    """Whether the user's code may score an episode itself."""

    def play(self, policy: Policy, problems: Sequence[Problem], progress: Progress) -> list[Episode]:
        """Each is numbered as a group of its own. Several threads may play at once."""

    def close(self) -> None:
        return


def play_through_outages(
    attempt: Callable[[list[Problem]], Sequence[Episode | Outage]],
    problems: Sequence[Problem],
    outages: BackOff,
) -> list[Episode]:
    """Play each problem again from its start, for as long as an outage cuts it short."""
    episodes: dict[int, Episode] = {}
    while waiting := [index for index in range(len(problems)) if index not in episodes]:
        last_outage = None
        for index, played in zip(waiting, attempt([problems[index] for index in waiting]), strict=True):
            if isinstance(played, Outage):
                last_outage = played
            else:
                played.group, episodes[index] = index, played
                outages.note_success()
        if last_outage:
            outages.wait_out(last_outage)
    return [episodes[index] for index in range(len(problems))]


class SingleTurn(Player):
    def play(self, policy: Policy, problems: Sequence[Problem], progress: Progress) -> list[Episode]:
        asked = [conversation(problem.row["prompt"], problem.system) for problem in problems]
        seeds = [problem.seed for problem in problems if problem.seed is not None]
        turns = in_order(policy, policy.submit(asked, seeds or None, [p.row for p in problems]), progress)
        return [Episode(n, problems[n].subject, [turn]) for n, turn in enumerate(turns)]
