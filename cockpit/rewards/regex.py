import re

from pydantic import Field, field_validator

from cockpit.data.reasoning import SYNTAXES
from cockpit.data.rows import Row
from cockpit.rewards.builtin import Builtin


class Regex(Builtin):
    """1 if a regular expression is found in the completion."""

    pattern: str = Field(min_length=1, description="A Python regular expression. Anchor it with ^ and $.")

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}.") from error
        return pattern

    @property
    def reads_reasoning(self) -> bool:
        """A pattern that checks the reasoning's tags could match nothing without them."""
        text = self.pattern.replace("\\", "")
        return self.include_reasoning or any(s.opener in text or s.closer in text for s in SYNTAXES)

    def score(self, completion: str, row: Row) -> float:
        return float(re.search(self.pattern, completion.strip()) is not None)
