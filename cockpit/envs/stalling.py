"""Whether dragging an episode out earns more than finishing it, and the score under which it does not."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from cockpit.envs.replies import TOKEN_REWARD
from cockpit.text import counted, number, one_line

Score = Literal["sum", "mean", "last", "field", "gain"]

CHOOSE_A_SCORE = (
    'Set env.score to "last" if only the final attempt should count, to "field" or "gain" to score by a '
    'field of the observation, or to "sum" if lasting longer is the aim.'
)


def combined(score: Score, rewards: Sequence[float], turns: int) -> float:
    if score == "last":
        return rewards[-1] if rewards else 0.0
    return sum(rewards) / (turns if score == "mean" else 1)


@dataclass(frozen=True)
class StepRewards:
    """The step rewards of one episode."""

    rewards: list[float]
    done: bool
    reply: str = ""
    """The reply that the probe gave at every turn."""
    is_idle: bool = False
    """The probe's reply changed nothing but counters when it was given again."""
    runs_dry: bool = False
    """The probe's reply was paid for a while, and then no more."""

    def score(self, score: Score) -> float:
        return combined(score, self.rewards, len(self.rewards))

    def described(self, score: Score) -> str:
        earned = f"earns {number(self.score(score))} in {counted(len(self.rewards), 'turn')}"
        return f"{one_line(self.reply, 100)} {earned}".strip()

    @property
    def is_paid_repeatedly(self) -> bool:
        """Return whether every turn was paid, with no final bonus to make repeating the way to finish."""
        *before, last = self.rewards
        return len(before) >= 2 and min(before) > TOKEN_REWARD and last <= max(before)


@dataclass(frozen=True)
class StallingTrial:
    repeating: StepRewards
    finishing: StepRewards | None
    """The best of the episodes that ended sooner without losing."""
    has_untried_actions: bool

    def stalling_wins(self, score: Score) -> bool:
        return self.finishing is not None and self.repeating.score(score) > self.finishing.score(score)

    @property
    def safe_score(self) -> Score | None:
        """Return a score that does not pay stalling, or None if only the user can tell it from surviving."""
        repeating, finishing = self.repeating, self.finishing
        if finishing is None:
            # If a repeated attempt is paid for nothing new, and attempts are limited, a right one ends it.
            return "last" if repeating.is_idle and repeating.done and self.has_untried_actions else "sum"
        # Pay that runs out while things change is for progress, such as walking up to a wall.
        if not self.stalling_wins("sum") or (repeating.runs_dry and not repeating.is_idle):
            return "sum"
        return "last" if repeating.is_idle or finishing.rewards[-1] > max(repeating.rewards) else None

    def described(self, score: Score) -> str:
        finishing = "no way to finish sooner was found"
        if self.finishing:
            finishing = f"finishing with {self.finishing.described(score)}"
        return f"repeating {self.repeating.described(score)}; {finishing}"


def compare(plays: Sequence[StepRewards], has_untried_actions: bool) -> StallingTrial | None:
    """Compare the best repeated reply with the best early finish. Return None if no reply keeps paying."""
    repeating = max((p for p in plays if p.is_paid_repeatedly), key=lambda p: p.score("sum"), default=None)
    if repeating is None:
        return None
    sooner = [p for p in plays if p.done and len(p.rewards) < len(repeating.rewards) and p.rewards[-1] >= 0]
    finishing = max(sooner, key=lambda p: p.rewards[-1], default=None)
    return StallingTrial(repeating, finishing, has_untried_actions)


def stalled(group: Sequence[StepRewards]) -> tuple[StepRewards, StepRewards] | None:
    """Return a long episode whose lesser steps outweigh a short one's better end, and that short one."""
    for short in (play for play in group if play.done and play.rewards):
        for long in (play for play in group if len(play.rewards) > len(short.rewards)):
            *before, last = long.rewards
            is_no_better = max(before) < short.rewards[-1] and last <= short.rewards[-1]
            is_padded = sum(before[len(short.rewards) - 1 :]) > short.rewards[-1] > TOKEN_REWARD
            if is_no_better and is_padded and sum(long.rewards) > sum(short.rewards):
                return long, short
    return None
