from pydantic import Field

from cockpit.data.rows import Row
from cockpit.rewards.builtin import Builtin


class Length(Builtin):
    """Rises from 0 to 1 with the number of words."""

    words: int = Field(50, gt=0, description="The number of words that earns 1.")

    def score(self, completion: str, row: Row) -> float:
        return min(len(completion.split()) / self.words, 1.0)


class Diversity(Builtin):
    """Rises from 0 to 1 with the number of distinct lower-case words."""

    words: int = Field(20, gt=0, description="The number of distinct words that earns 1.")

    def score(self, completion: str, row: Row) -> float:
        return min(len(set(completion.lower().split())) / self.words, 1.0)
