"""Signs that training rows are at fault: repeats, conflicting answers and misspelt labels."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches

from cockpit.data.answers import AnswerKind, Grader, label_of
from cockpit.data.questions import Question
from cockpit.data.rows import Row
from cockpit.runs.digests import digest
from cockpit.text import counted, one_line

_LONGEST_COMPARED = 1000
_TIMES_AS_COMMON, _NEARLY = 5, 0.85
_MOST_NAMED = 3
_NOTES = {
    "credentials": ("row", "with a credential, which the model may learn and repeat"),
    "repeated": ("row", "equal to an earlier one"),
    "conflicts": ("row", "with another answer to the same prompt"),
    "misspelt": ("rare label", "spelt like a common one"),
}

Findings = dict[str, list[str]]
"""A line for each row that may be at fault, with its place, by topic. The rows are trained as they are."""


@dataclass(frozen=True)
class _Answer:
    text: str
    place: str


@dataclass
class Audit:
    _places: dict[int, str] = field(default_factory=dict)
    """The first place of each row, by its digest."""
    _repeats: list[str] = field(default_factory=list)
    _answers: dict[int, _Answer] = field(default_factory=dict)
    """The first answer to each prompt, by the prompt's digest."""
    _differing: list[tuple[_Answer, _Answer]] = field(default_factory=list)
    _first_with_label: dict[str, _Answer] = field(default_factory=dict)

    def add(self, row: Row, place: str, question: Question | None) -> None:
        """Add a row. Give its `question` only where each prompt should have one right answer."""
        if (key := digest(row)) in self._places:
            self._repeats.append(f"{place}, as {self._places[key]}")
        self._places.setdefault(key, place)
        if not (question and (text := question.expected) and len(text) <= _LONGEST_COMPARED):
            return
        answer = _Answer(text, place)
        asked = digest([question.row.get(key) for key in ("prompt", "images", "tools")])
        if (first := self._answers.setdefault(asked, answer)).text != text:
            self._differing.append((answer, first))
        self._first_with_label.setdefault(label_of(text), answer)

    def findings(self, grader: Grader | None, counts: Mapping[str, int]) -> Findings:
        """Without a grader the answers are free text, which may well differ. `counts` are the labels'."""
        findings = {"repeated": self._repeats}
        if grader:
            conflicts = (
                pair for pair in self._differing if not grader.grade(pair[1].text, pair[0].text).is_right
            )
            findings["conflicts"] = [", but ".join(map(_shown, pair)) for pair in conflicts]
        if grader and grader.kind is AnswerKind.LABELS:
            findings["misspelt"] = self._misspelt(
                {k: n for k, n in counts.items() if k in self._first_with_label}
            )
        return {topic: found for topic, found in findings.items() if found}

    def _misspelt(self, counts: dict[str, int]) -> list[str]:
        found = []
        for label, count in counts.items():
            common = [other for other, times in counts.items() if times >= _TIMES_AS_COMMON * count]
            # Labels that differ in a number, such as "tier 1" and "tier 2", are meant to.
            alike = [other for other in common if re.findall(r"\d+", other) == re.findall(r"\d+", label)]
            for other in get_close_matches(label, alike, 1, _NEARLY):
                rare, usual = self._first_with_label[label], self._first_with_label[other]
                found.append(f"{_shown(rare)} ({counted(count, 'row')}), like {one_line(usual.text, 40)}")
        return found


def notes_on(findings: Findings) -> dict[str, str]:
    """Return a line on each topic, which names the first few rows."""
    notes = {}
    for topic, found in findings.items():
        named = "; ".join(map(one_line, found[:_MOST_NAMED])) + ("; …" if found[_MOST_NAMED:] else ".")
        if topic in _NOTES:
            noun, fault = _NOTES[topic]
            notes[topic] = f"Found {counted(len(found), noun)} {fault}: {named}"
        else:
            notes[topic] = f"The rows were not scanned for credentials, since the scanner failed: {named}"
    return notes


def _shown(answer: _Answer) -> str:
    return f"{one_line(answer.text, 40)} at {one_line(answer.place)}"
