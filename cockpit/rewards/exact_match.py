from typing import Any

from pydantic import Field

from cockpit.rewards.builtin import AgainstColumn, tagged_answer


class ExactMatch(AgainstColumn):
    """1 if the completion is the row's answer, apart from spacing."""

    ignore_case: bool = Field(True, description="Whether Paris matches paris.")

    def matches(self, completion: str, answer: Any) -> bool:
        # pandas turns a column of whole numbers into floats if one cell is empty.
        spellings = [answer, int(answer)] if isinstance(answer, float) and answer.is_integer() else [answer]
        said = [self._words(completion), self._words(tagged_answer(completion))]
        return any(self._words(str(spelling)) in said for spelling in spellings)

    def _words(self, text: str) -> list[str]:
        return (text.casefold() if self.ignore_case else text).split()
