"""Telling from the data which of its lists are sets of labels, whose order means nothing."""

from collections import defaultdict
from itertools import combinations

from cockpit.data.equality import is_number

_ROWS_A_FIELD, _MOST_FIELDS, _MOST_ITEMS, _LONGEST_PROMPT = 500, 100, 20, 2000

Listed = tuple[list[str], str]
"""The items of one answer, and its prompt."""


class ListSurvey:
    def __init__(self) -> None:
        self._lists = defaultdict[str, list[Listed]](list)

    def add(self, field: str, items: list[str], prompt: str) -> None:
        if len(self._lists.get(field, ())) < _ROWS_A_FIELD and len(self._lists) <= _MOST_FIELDS:
            self._lists[field].append(
                ([item.casefold() for item in items], prompt[-_LONGEST_PROMPT:].casefold())
            )

    def sets(self) -> list[str]:
        return [field for field, lists in self._lists.items() if _are_sets(lists)]


def _are_sets(lists: list[Listed]) -> bool:
    """Labels recur, and no answer has one twice. Where the data has two in both orders, order may matter."""
    several = [(items, prompt) for items, prompt in lists if len(items) > 1]
    labels = {item for items, _ in lists for item in items}
    if not several or 2 * len(labels) > sum(len(items) for items, _ in lists):
        return False
    if any(map(is_number, labels)) or any(
        not len(set(items)) == len(items) <= _MOST_ITEMS for items, _ in several
    ):
        return False
    pairs = {pair for items, _ in several for pair in combinations(items, 2)}
    if any((second, first) in pairs for first, second in pairs):
        return False
    # If each prompt gives just the items of its answer, the task is to put them in order.
    given = [
        all(item in prompt for item in items) and sum(label in prompt for label in labels) <= len(items) + 1
        for items, prompt in several
    ]
    return sum(given) < 0.8 * len(several)
