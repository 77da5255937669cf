"""The built-in rewards that look only at a completion's text."""

import json
import re
from typing import Any, NoReturn

from pydantic import Field, field_validator

from cockpit.data.equality import are_equal
from cockpit.data.formats.columns import lookup
from cockpit.data.formats.values import as_json_text
from cockpit.data.reasoning import SYNTAXES
from cockpit.data.rows import Row
from cockpit.rewards.builtin import AgainstColumn, Rule, tagged_answer
from cockpit.text import words_of


class ExactMatch(AgainstColumn):
    """1 if the completion is the row's answer, apart from spacing and how a number or a letter is encoded."""

    ignore_case: bool = Field(True, description="Whether Paris matches paris.")
    any_order: bool = Field(False, description="Whether the answer is a set, so that a, b matches b, a.")

    def answers(self, row: Row) -> list[Any]:
        """Return the right answers. A list holds several, or else is itself the answer, as JSON."""
        answers, given = super().answers(row), lookup(row, self.column)
        return [*answers, as_json_text(given)] if answers and isinstance(given, list) else answers

    def matches(self, completion: str, answer: Any) -> bool:
        expected, *said = (
            text.casefold() if self.ignore_case else text
            for text in (str(answer), completion, tagged_answer(completion))
        )
        return any(are_equal(expected, given, self.any_order) for given in said)


class Regex(Rule):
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
        """Return whether to score the reasoning, which a pattern that names its tags needs."""
        text = self.pattern.replace("\\", "")
        return self.include_reasoning or any(s.opener in text or s.closer in text for s in SYNTAXES)

    def score(self, completion: str, row: Row) -> float:
        return float(re.search(self.pattern, completion.strip()) is not None)


class ValidJson(Rule):
    """1 if the whole completion is a JSON object or array."""

    keys: list[str] = Field([], description='Keys that the object must have, such as ["name", "age"].')

    def score(self, completion: str, row: Row) -> float:
        try:
            value = json.loads(completion, parse_constant=_refuse)
        except (ValueError, RecursionError):
            return 0.0
        # A bare 1 is valid JSON too, and would be all that the model learned.
        if isinstance(value, dict):
            return float(all(key in value for key in self.keys))
        return float(isinstance(value, list) and not self.keys)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


class Length(Rule):
    """Rises from 0 to 1 with the number of words."""

    words: int = Field(50, gt=0, description="The number of words that earns 1.")

    def score(self, completion: str, row: Row) -> float:
        return min(len(words_of(completion)) / self.words, 1.0)


class Diversity(Rule):
    """Rises from 0 to 1 with the number of distinct lower-case words."""

    words: int = Field(20, gt=0, description="The number of distinct words that earns 1.")

    def score(self, completion: str, row: Row) -> float:
        return min(len(set(words_of(completion.lower()))) / self.words, 1.0)
