"""The one comparison of answers. Two are equal if they have the same canonical form."""

import json
import re
import unicodedata
from collections import defaultdict
from decimal import Decimal
from itertools import combinations
from typing import Any

from cockpit.data.schemas import Schema, items_of, property_of
from cockpit.files import is_too_deep

# Compatibility forms in general are not equal: NFKC would make x² into x2.
_WIDTH_FORMS = re.compile(r"[\u3000\uff01-\uffee]+")
# A leading zero makes a code, such as 007, and a plus before many digits makes a telephone number.
_NUMBER = re.compile(
    r"(?!\+[0-9]{7})[-+]?(?:(?:0|[1-9][0-9]*|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.[0-9]+)?|\.[0-9]+)"
)
_UNIT = re.compile(r"([$€£¥₹]?)([-+.,0-9]+)(%?)")
_SEPARATOR = re.compile(r"[,;|\n、]")
_FENCE = re.compile(r"```\w*\n(.*)```", re.DOTALL)
_ROWS_A_FIELD = 500
_MOST_FIELDS = 100
_MOST_ITEMS = 20
_LONGEST_PROMPT = 2000

Listed = tuple[list[str], str]
"""The items of one answer, and its prompt."""


def normalized(text: str) -> str:
    """Return the text composed, and with full-width and half-width characters in their usual forms."""
    return unicodedata.normalize("NFC", _WIDTH_FORMS.sub(lambda m: unicodedata.normalize("NFKC", m[0]), text))


def canonical_text(text: str, any_order: bool = False) -> object:
    """Return the text in a form that ignores spacing. With `any_order`, it is a set of listed items."""
    if any_order:
        return frozenset(map(canonical_text, items_in(text)))
    return _number_or(" ".join(normalized(text).split()))


def canonical_value(value: Any, schema: Schema | None = None, any_order: bool = False) -> object:
    """Return a JSON value's canonical form. Types count, and so do spaces in a string, which may be code."""
    schema = schema or {}
    if isinstance(value, dict):
        items = ((key, item, property_of(schema, key)) for key, item in value.items())
        return "object", frozenset(
            (normalized(key), canonical_value(item, own))
            for key, item, own in items
            if "default" not in own or canonical_value(item, own) != canonical_value(own["default"], own)
        )
    if isinstance(value, list):
        members = [canonical_value(item, items_of(schema)) for item in value]
        return "list", frozenset(members) if any_order or schema.get("uniqueItems") else tuple(members)
    if isinstance(value, str):
        return "string", _number_or(normalized(value))
    return "boolean" if isinstance(value, bool) else "number", value


def items_in(text: str) -> list[str]:
    return [item.strip() for item in _SEPARATOR.split(normalized(text)) if item.strip()]


def is_number(text: str) -> bool:
    return isinstance(_number_or(text), tuple)


def json_in(text: str) -> Any:
    """Return the object or list that the text is, bare or in a fence, or else None."""
    bare = fenced[1].strip() if (fenced := _FENCE.fullmatch(text.strip())) else text.strip()
    try:
        value = json.loads(bare) if bare.startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None
    return None if is_too_deep(value) else value


def are_equal(expected: str, given: str, any_order: bool = False) -> bool:
    """Compare two answers as JSON if the expected one is that, and otherwise as text."""
    if (value := json_in(expected)) is not None:
        return canonical_value(value, None, any_order) == canonical_value(json_in(given), None, any_order)
    return canonical_text(expected, any_order) == canonical_text(given, any_order)


def _number_or(text: str) -> tuple[str, Decimal] | str:
    """Return a number with any currency or percent sign, or else the text."""
    parts = _UNIT.fullmatch(text.replace("−", "-"))
    if not parts:
        return text
    currency, digits, percent = parts.groups()
    return (currency + percent, Decimal(digits.replace(",", ""))) if _NUMBER.fullmatch(digits) else text


class ListSurvey:
    def __init__(self) -> None:
        self._lists = defaultdict[str, list[Listed]](list)

    def add(self, field: str, items: list[str], prompt: str) -> None:
        if len(self._lists.get(field, ())) < _ROWS_A_FIELD and len(self._lists) <= _MOST_FIELDS:
            folded = [item.casefold() for item in items]
            self._lists[field].append((folded, prompt[-_LONGEST_PROMPT:].casefold()))

    def sets(self) -> list[str]:
        return [field for field, lists in self._lists.items() if _are_sets(lists)]


def _are_sets(lists: list[Listed]) -> bool:
    """Return whether the lists are sets: labels recur, but never twice in one list or in both orders."""
    several = [(items, prompt) for items, prompt in lists if len(items) > 1]
    labels = {item for items, _ in lists for item in items}
    if not several or 2 * len(labels) > sum(len(items) for items, _ in lists):
        return False
    are_short_and_distinct = all(len(set(items)) == len(items) <= _MOST_ITEMS for items, _ in several)
    if any(map(is_number, labels)) or not are_short_and_distinct:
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
