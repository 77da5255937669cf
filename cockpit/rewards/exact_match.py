from typing import Any

from pydantic import Field

from cockpit.rewards.builtin import AgainstColumn


class ExactMatch(AgainstColumn):
    """1 if the completion is the row's answer, apart from spacing."""

    ignore_case: bool = Field(True, description="Whether Paris matches paris.")

    def matches(self, completion: str, answer: Any) -> bool:
        return self._words(completion) == self._words(str(answer))

    def _words(self, text: str) -> list[str]:
        return (text.casefold() if self.ignore_case else text).split()
