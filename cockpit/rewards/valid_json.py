import json
from typing import NoReturn

from pydantic import Field

from cockpit.data.rows import Row
from cockpit.rewards.builtin import Builtin


class ValidJson(Builtin):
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
