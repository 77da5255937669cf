"""Telling a refused action from a bad move, where an environment answers both like any other step."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from cockpit.envs.interface import Step
from cockpit.envs.observations import changed_fields

_REFUSING = re.compile(
    r"\W*(error\W+)?(invalid|unknown|illegal|unrecogni[sz]ed|unsupported|malformed)\b", re.I
)
_MOST_PAID_FOR_AN_ERROR = 0.1


@dataclass(frozen=True)
class RefusalSigns:
    """How the environment answered nonsense."""

    penalty: float | None = None
    """The reward for nonsense, if that was negative and there was no error."""
    is_price: bool = False
    """Every other action that was tried cost the same as nonsense."""
    openings: frozenset[str] = frozenset()
    """The first words of the texts that nonsense changed."""
    error_reward: float = 0.0
    """The reward for nonsense, if there was an error."""

    @classmethod
    def of(cls, start: Step, nonsense: Step) -> Self:
        reward = nonsense.reward or 0.0
        if nonsense.error or nonsense.refusal is not None:
            return cls(error_reward=reward if reward <= _MOST_PAID_FOR_AN_ERROR else 0.0)
        openings = frozenset(map(_opening, _new_texts(start, nonsense)))
        return cls(reward, openings=openings) if reward < 0 else cls()

    def refusal(self, before: Step, step: Step, is_valid: Callable[[], bool | None]) -> str | None:
        """Return why a step was refused: "" if its observation says why, and None if it was not refused."""
        reward = step.reward or 0.0
        if step.error and step.error == before.error and before.refusal is None:
            return None  # The error describes the task, as a failing test does, and not this action.
        if step.refusal is not None or (step.error and reward <= self.error_reward):
            return step.refusal or step.error or ""
        if self.penalty is None or reward >= 0:
            return None
        texts = _new_texts(before, step)
        valid = is_valid()  # This asks the schema and the listed actions.
        if any(map(_REFUSING.match, texts)) or (valid is False and reward == self.penalty):
            return ""
        # A real move may cost as much as nonsense, so the reward alone proves nothing.
        changed = changed_fields(before.observation, step.observation)
        is_like_nonsense = len(texts) == len(changed) and set(map(_opening, texts)) <= self.openings
        is_same_cost = reward == self.penalty and not self.is_price
        is_refused_again = before.refusal == "" and step.reward == before.reward and not changed
        return "" if not valid and ((is_like_nonsense and is_same_cost) or is_refused_again) else None


def _new_texts(before: Step, after: Step) -> list[str]:
    changed = changed_fields(before.observation, after.observation)
    return [value for value in changed.values() if isinstance(value, str)]


def _opening(text: str) -> str:
    return " ".join(text.split()[:3])
