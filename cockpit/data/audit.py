"""Signs that training rows are at fault: repeats, conflicting answers and misspelt labels."""

import re
from collections import Counter
from dataclasses import dataclass, field
from difflib import get_close_matches

from cockpit.data.answers import AnswerKind, Grader, label_of
from cockpit.data.questions import Question
from cockpit.data.rows import Row
from cockpit.runs.digests import digest
from cockpit.text import counted, one_line

_LONGEST_COMPARED = 1000
_TIMES_AS_COMMON, _NEARLY = 5, 0.85
_MOST_NAMED = 5


@dataclass(frozen=True)
class _Answer:
    text: str
    place: str


@dataclass
class Audit:
    """Every finding is a note that names its rows. The rows are trained as they are."""

    _places: dict[int, str] = field(default_factory=dict)
    """The first place of each row, by its digest."""
    _repeats: list[tuple[str, str]] = field(default_factory=list)
    _answers: dict[int, _Answer] = field(default_factory=dict)
    """The first answer to each prompt, by the prompt's digest."""
    _differing: list[tuple[_Answer, _Answer]] = field(default_factory=list)
    _labels: Counter[str] = field(default_factory=Counter)
    _first_with_label: dict[str, _Answer] = field(default_factory=dict)

    def add(self, row: Row, place: str, question: Question | None) -> None:
        """Add a row. Give its `question` only where each prompt should have one right answer."""
        if (key := digest(row)) in self._places:
            self._repeats.append((place, self._places[key]))
        self._places.setdefault(key, place)
        if not (question and (text := question.expected) and len(text) <= _LONGEST_COMPARED):
            return
        answer = _Answer(text, place)
        asked = digest([question.row.get(key) for key in ("prompt", "images", "tools")])
        if (first := self._answers.setdefault(asked, answer)).text != text:
            self._differing.append((answer, first))
        self._labels[label := label_of(text)] += 1
        self._first_with_label.setdefault(label, answer)

    def notes(self, grader: Grader | None) -> dict[str, str]:
        """Return the findings by topic. Without a grader the answers are free text, which may well differ."""
        notes = {}
        if self._repeats:
            place, earlier = map(one_line, self._repeats[0])
            count = counted(len(self._repeats), "row")
            notes["repeated"] = f"Found {count} equal to an earlier one (first: {place}, as {earlier})."
        if not grader:
            return notes
        if conflicts := [(a, b) for a, b in self._differing if not grader.grade(b.text, a.text).is_right]:
            first = ", but ".join(map(_shown, conflicts[0]))
            count = counted(len(conflicts), "row")
            notes["conflicts"] = f"Found {count} with another answer to the same prompt (first: {first})."
        if grader.kind is AnswerKind.LABELS and (misspelt := self._misspelt()):
            count = counted(len(misspelt), "rare label")
            notes["misspelt"] = f"Found {count} spelt like a common one: {'; '.join(misspelt[:_MOST_NAMED])}."
        return notes

    def _misspelt(self) -> list[str]:
        found = []
        for label, count in self._labels.items():
            common = [other for other, times in self._labels.items() if times >= _TIMES_AS_COMMON * count]
            # Labels that differ in a number, such as "tier 1" and "tier 2", are meant to.
            alike = [other for other in common if re.findall(r"\d+", other) == re.findall(r"\d+", label)]
            for other in get_close_matches(label, alike, 1, _NEARLY):
                rare, usual = self._first_with_label[label], self._first_with_label[other]
                found.append(f"{_shown(rare)} ({counted(count, 'row')}), like {one_line(usual.text, 40)}")
        return found


def _shown(answer: _Answer) -> str:
    return f"{one_line(answer.text, 40)} at {one_line(answer.place)}"
