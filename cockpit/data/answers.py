"""Answers that can be checked without a reward: telling their kind from the data, and comparing two."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any

from cockpit.data.questions import Question
from cockpit.files import is_too_deep

MOST_CLASSES = 200
_ROWS_A_CLASS = 3
_MOST_NUMBERS = 12  # more are quantities, and no classes
_LABEL_WORDS, _VALUE_WORDS, _FIELD_WORDS = 8, 6, 12
_LONGEST_VALUE = 100
_WORD = re.compile(r"[\u3040-\u9fff]|[^\s\u3040-\u9fff]+")  # Chinese and Japanese have no spaces
_FENCE = re.compile(r"```\w*\n(.*)```", re.DOTALL)
_FREE_TEXT = object()


class AnswerKind(StrEnum):
    LABELS = "labels"
    VALUES = "values"
    JSON = "json"
    CALLS = "calls"


class AnswerSurvey:
    """Of each row, in the order added."""

    def __init__(self, questions: Iterable[Question | None] = ()) -> None:
        self.labels: list[str | None] = []
        """As `label_of` writes them. None for a row whose answer is missing or long."""
        self._spellings = defaultdict[str, Counter[str]](Counter)
        self._counts, self._answered = Counter[AnswerKind](), 0
        for question in questions:
            self.add(question)

    def add(self, question: Question | None) -> None:
        self.labels.append(None)
        if not (question and question.answer and (text := question.expected)):
            return
        self._answered += 1
        if calls := question.answer.get("tool_calls"):
            arguments = (_leaves(call["function"]["arguments"]).values() for call in calls)
            self._counts[AnswerKind.CALLS] += all(_FREE_TEXT not in values for values in arguments)
        elif (fields := fields_of(text)) is not None:
            self._counts[AnswerKind.JSON] += any(value is not _FREE_TEXT for value in fields.values())
        elif len(text) <= _LONGEST_VALUE and (words := _words(text)) <= _LABEL_WORDS:
            self.labels[-1] = label = label_of(text)
            self._spellings[label][text] += 1
            self._counts[AnswerKind.LABELS] += 1
            self._counts[AnswerKind.VALUES] += words <= _VALUE_WORDS

    def kind(self) -> AnswerKind | None:
        share = {kind: self._counts[kind] / (self._answered or 1) for kind in AnswerKind}
        classes = len(self._spellings)
        if share[AnswerKind.CALLS] >= 0.5:
            return AnswerKind.CALLS
        if share[AnswerKind.JSON] >= 0.9:
            return AnswerKind.JSON
        are_numbers = all(re.fullmatch(r"[-+$\d.,% ]+", label) for label in self._spellings)
        most = min(_MOST_NUMBERS if are_numbers else MOST_CLASSES, self._answered / _ROWS_A_CLASS)
        if share[AnswerKind.LABELS] >= 0.95 and 2 <= classes <= most:
            return AnswerKind.LABELS
        return AnswerKind.VALUES if share[AnswerKind.VALUES] >= 0.95 and classes >= 2 else None

    def classes(self) -> dict[str, str]:
        """Each label's usual spelling, the commonest class first."""
        ranked = sorted(self._spellings.items(), key=lambda item: (-item[1].total(), item[0]))
        return {label: spellings.most_common(1)[0][0] for label, spellings in ranked}


def accuracy(kind: AnswerKind, expected: str, given: str) -> float:
    """For JSON, the share of its fields that are right. Otherwise 0 or 1."""
    if kind is AnswerKind.LABELS:
        return float(label_of(expected) == label_of(given))
    if kind is AnswerKind.CALLS:
        return float(_are_same_calls(calls_of(expected), calls_of(given)))
    if kind is AnswerKind.JSON and fields_of(expected) is not None:
        right = right_fields(expected, given)
        return sum(right.values()) / len(right) if right else float(fields_of(given) is not None)
    return float(expected.split() == given.split())


def label_of(text: str) -> str:
    return " ".join(text.casefold().split()).removesuffix(".")


def fields_of(text: str) -> dict[str, Any] | None:
    """By dotted name. None unless the text is a JSON object or list."""
    value = _parsed(text)
    return _leaves(value) if isinstance(value, dict | list) else None


def right_fields(expected: str, given: str) -> dict[str, bool]:
    """A field that should not be there is wrong. Free text counts only if it is missing."""
    wanted, found = fields_of(expected) or {}, fields_of(given) or {}
    return {
        name: name in wanted and name in found and wanted[name] == found[name]
        for name in wanted | found
        if not (wanted.get(name) is _FREE_TEXT and name in found)
    }


def calls_of(text: str) -> list[dict[str, Any]]:
    value = _parsed(text)
    is_calls = isinstance(value, list) and all(isinstance(c, dict) and "name" in c for c in value)
    return value if is_calls else []


def _are_same_calls(expected: Sequence[Any], given: Sequence[Any]) -> bool:
    """In any order."""
    return len(expected) == len(given) and all(expected.count(call) == given.count(call) for call in expected)


def _parsed(text: str) -> Any:
    bare = fenced[1].strip() if (fenced := _FENCE.fullmatch(text.strip())) else text.strip()
    try:
        value = json.loads(bare) if bare.startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None
    return None if is_too_deep(value) else value


def _leaves(value: Any, name: str = "") -> dict[str, Any]:
    if isinstance(value, dict) and (value or not name):
        inner = (_leaves(item, f"{name}.{key}" if name else key) for key, item in value.items())
        return {key: leaf for leaves in inner for key, leaf in leaves.items()}
    return {name or "the list": _FREE_TEXT if _has_free_text(value) else value}


def _has_free_text(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_free_text, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and _words(value[:2000]) > _FIELD_WORDS


def _words(text: str) -> int:
    return len(_WORD.findall(text))
