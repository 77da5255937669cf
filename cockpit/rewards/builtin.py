"""What a built-in reward is: a table of options that can score one completion."""

from abc import abstractmethod
from typing import Any

from pydantic import Field

from cockpit.data.rows import Row
from cockpit.spec.table import Table


class Builtin(Table):
    @abstractmethod
    def score(self, completion: str, row: Row) -> float | None: ...


class AgainstColumn(Builtin):
    """A reward that needs a right answer. It does not apply to rows without one."""

    column: str = Field("answer", description="The column that holds the right answer, or a list of them.")

    @abstractmethod
    def matches(self, completion: str, answer: Any) -> bool: ...

    def score(self, completion: str, row: Row) -> float | None:
        given = row.get(self.column)
        answers = [a for a in (given if isinstance(given, list) else [given]) if a is not None and a != ""]
        return float(any(self.matches(completion, answer) for answer in answers)) if answers else None
