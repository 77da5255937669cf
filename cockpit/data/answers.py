"""Answers that can be checked without a reward: telling their kind from the data, and grading one."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from cockpit.data.equality import (
    ListSurvey,
    are_equal,
    canonical_text,
    canonical_value,
    is_number,
    items_in,
    json_in,
    normalized,
)
from cockpit.data.questions import Question
from cockpit.data.rows import conversation, text_of
from cockpit.data.schemas import Schema, parameters_of
from cockpit.text import words_of

MOST_CLASSES = 200
_ROWS_A_CLASS = 3
_MOST_NUMBERS = 12  # More distinct numbers than this are quantities, and no classes.
LABEL_WORDS = 8
_VALUE_WORDS = 6
_FIELD_WORDS = 12
_LONGEST_VALUE = 100
_MOST_NUMERALS = 10_000
_WHOLE_TEXT = ""
"""The name of the one field of an answer that is no JSON."""

Tools = list[Schema] | None


class AnswerKind(StrEnum):
    LABELS = "labels"
    VALUES = "values"
    JSON = "json"
    CALLS = "calls"


class AnswerSurvey:
    """A survey of each row's answer, from which the kind of the answers is told."""

    def __init__(self, questions: Iterable[Question | None] = ()) -> None:
        self.labels: list[str | None] = []
        """Each row's label in the order added, or None where its answer is missing or long."""
        self._spellings = defaultdict[str, Counter[str]](Counter)
        self._counts = Counter[AnswerKind]()
        self._answered = 0
        self._lists = ListSurvey()
        self._numerals = defaultdict[object, set[str]](set)
        for question in questions:
            self.add(question)

    def add(self, question: Question | None) -> None:
        self.labels.append(None)
        if not (question and question.answer and (text := question.expected)):
            return
        self._answered += 1
        for numeral in filter(is_number, _strings_in(json_in(text) or text)):
            if len(self._numerals) < _MOST_NUMERALS:
                self._numerals[canonical_text(numeral)].add(numeral)
        if calls := question.answer.get("tool_calls"):
            arguments = (_leaves(call["function"]["arguments"]).values() for call in calls)
            self._counts[AnswerKind.CALLS] += not any(any(map(_has_free_text, some)) for some in arguments)
        elif (fields := fields_of(text)) is not None:
            self._counts[AnswerKind.JSON] += not (fields and all(map(_has_free_text, fields.values())))
            for name, value in fields.items():
                if isinstance(value, list) and all(isinstance(item, str) for item in value):
                    self._lists.add(name, value, _asked(question))
        elif len(text) <= _LONGEST_VALUE and (words := len(words_of(text))) <= LABEL_WORDS:
            self._lists.add(_WHOLE_TEXT, items_in(label_of(text)), _asked(question))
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
        """Return each label's usual spelling, with the commonest class first."""
        ranked = sorted(self._spellings.items(), key=lambda item: (-item[1].total(), item[0]))
        return {label: spellings.most_common(1)[0][0] for label, spellings in ranked}

    def counts(self) -> dict[str, int]:
        """Return the number of rows with each label."""
        return {label: spellings.total() for label, spellings in self._spellings.items()}

    def sets(self) -> list[str]:
        """Return the fields that hold sets of labels."""
        return self._lists.sets()

    def codes(self) -> list[str]:
        """Return the texts that are equal as numbers but that the data tells apart, such as 3.1 and 3.10."""
        return sorted(text for texts in self._numerals.values() if len(texts) > 1 for text in texts)


@dataclass
class Grade:
    is_right: bool
    fields: dict[str, bool | None] = field(default_factory=dict)
    """Whether each JSON field is right, by dotted name. Free text is not compared, and has None."""


@dataclass(frozen=True)
class Grader:
    kind: AnswerKind
    classes: Sequence[str] = ()
    sets: Sequence[str] = ()
    """The fields whose order does not count."""
    codes: Sequence[str] = ()
    """Texts that are not numbers in this data, though they look it."""

    def grade(self, expected: str, given: str | None, tools: Tools = None) -> Grade:
        """Grade an answer. `given` is None where the model failed to answer."""
        if self.kind is AnswerKind.JSON and (wanted := fields_of(expected)) is not None:
            found = fields_of(given or "")
            fields = {name: self._is_field_right(name, wanted, found or {}) for name in wanted}
            is_whole = found is not None and found.keys() == wanted.keys()
            return Grade(is_whole and False not in fields.values(), fields)
        if given is None or self._has_another_code(json_in(expected) or expected, json_in(given) or given):
            return Grade(False)
        if self.kind is AnswerKind.CALLS:
            return Grade(_canonical_calls(expected, tools) == _canonical_calls(given, tools))
        if self.kind is AnswerKind.LABELS:
            expected, given = label_of(expected), label_of(given)
        return Grade(are_equal(expected, given, _WHOLE_TEXT in self.sets))

    def could_be_right(self, expected: str, beginning: str) -> bool:
        """Return False only if no answer that begins so can be right."""
        if self.kind is AnswerKind.CALLS or not beginning:
            return True
        if json_in(expected) is not None:
            return beginning.startswith(("{", "[", "`"))
        if _WHOLE_TEXT in self.sets or is_number(label_of(expected)):
            return True
        # The bytes of a character may be incomplete, and the last one may yet combine with the next.
        return label_of(expected).startswith(label_of(beginning.rstrip("\ufffd"))[:-1])

    def _has_another_code(self, expected: Any, given: Any) -> bool:
        return not set(self.codes).isdisjoint(set(_strings_in(given)) - set(_strings_in(expected)))

    def _is_field_right(self, name: str, wanted: dict[str, Any], found: dict[str, Any]) -> bool | None:
        if name not in found or self._has_another_code(wanted[name], found[name]):
            return False
        if _has_free_text(wanted[name]):
            return None if found[name] and isinstance(found[name], type(wanted[name])) else False
        first, second = (canonical_value(side[name], None, name in self.sets) for side in (wanted, found))
        return first == second


def label_of(text: str) -> str:
    return " ".join(normalized(text.casefold()).split()).removesuffix(".")


def fields_of(text: str) -> dict[str, Any] | None:
    """Return the text's fields by dotted name, or None unless it is a JSON object or list."""
    value = json_in(text)
    return None if value is None else _leaves(value)


def calls_of(text: str) -> list[dict[str, Any]]:
    value = json_in(text)
    is_calls = isinstance(value, list) and all(isinstance(c, dict) and "name" in c for c in value)
    return value if is_calls else []


def _canonical_calls(text: str, tools: Tools) -> Counter[object]:
    """Return the calls as a multiset, since they may come in any order."""
    return Counter(
        (str(call["name"]), canonical_value(call.get("arguments", {}), parameters_of(tools, call["name"])))
        for call in calls_of(text)
    )


def _leaves(value: Any, name: str = "") -> dict[str, Any]:
    if isinstance(value, dict) and (value or not name):
        inner = (_leaves(item, f"{name}.{key}" if name else key) for key, item in value.items())
        return {key: leaf for leaves in inner for key, leaf in leaves.items()}
    return {normalized(name) or "the list": value}


def _has_free_text(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_free_text, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and len(words_of(value[:2000])) > _FIELD_WORDS


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value.strip()
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(item)


def _asked(question: Question) -> str:
    return text_of(conversation(question.row["prompt"], None)[-1])
