"""Finding the files that have two readings, where training on the wrong one would still look fine."""

import json
import re
import shlex
from collections.abc import Collection, Sequence

from cockpit.data.formats import chats
from cockpit.data.formats.preferences import label_in
from cockpit.data.formats.values import as_json_text
from cockpit.data.rows import Row
from cockpit.errors import InputError
from cockpit.text import listed, one_line

Readings = dict[str, dict[str, str]]
"""The `columns` setting that does each thing that the user may want."""

NAMES_AN_ANSWER = re.compile(
    r"\b(labels?|class|category|sentiment|intent|topic|queue|team|target|answer|reply|response|output)\b"
)
_NAMES_BOOKKEEPING = re.compile(
    r"\b(ids?|idx|index|uuid|guid|uid|key|hash|digest|sha\d*|url|uri|link|path|file|filename|date|time|datetime"
    r"|timestamp|created|updated|added|source|dump|licen[cs]e|version|meta|metadata|split|count|length|tokens"
    r"|unnamed)\b"
)
_IS_BOOKKEEPING = re.compile(
    r"(https?://|www\.)\S+|\S+@\S+\.\w+|(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([T ].{0,25})?"
)
_NAMES_A_RATING = re.compile(
    r"\b(feedback|thumbs?|rating|vote|correct|correctness|good|liked?|approved|accepted|helpful|desirable"
    r"|passed|success|reward|score)\b"
)
_NAMES_A_PART_OF_THE_QUESTION = re.compile(
    r"passage|paragraph|article|document|story|body|text|table|schema|choices|options|endings"
    r"|((choice|option|op|ending|answer) ?)?[a-e]|(choice|option|ending|sol) ?\d"
)


class TwoReadings(InputError):
    """The job has to say which of a source's readings it means."""

    def __init__(self, cause: str, readings: Readings) -> None:
        lines = [f"  {_as_toml(columns)}  # to {wish}" for wish, columns in readings.items()]
        example = shlex.quote(f"data.{_as_toml(next(iter(readings.values()))).replace(' = ', '=', 1)}")
        remedy = "\n".join(["Say which you mean:", *lines, f"In a command, write it as {example}"])
        super().__init__(cause, remedy)
        self.readings = readings


def words_of(column: str) -> str:
    """Return a column's name as lower-case words, however they were joined."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+", column)).lower()


def is_bookkeeping(name: str, values: Sequence[str]) -> bool:
    """Return whether a column holds ids, addresses or dates, which are neither questions nor answers."""
    words, values = words_of(name), [value for value in values if value]
    if NAMES_AN_ANSWER.search(words):
        return False
    if _NAMES_BOOKKEEPING.search(words) and all(len(v.split()) <= 6 or v.startswith("{") for v in values):
        return True
    if all(map(_IS_BOOKKEEPING.fullmatch, values)):
        return True
    if len(set(values)) <= max(0.9 * len(values), 5):
        return False
    if all(re.fullmatch(r"[-+]?\d{1,15}(\.\d+)?", value) for value in values):
        # Numbers in no order may be answers.
        return all(map(str.isdecimal, values)) and values == sorted(values, key=int)
    return all(len(value.split()) == 1 and any(map(str.isdigit, value)) for value in values)


def require_one_reading(raws: Sequence[Row], row: Row, unused: Collection[str]) -> None:
    """Raise TwoReadings if a column that `row` leaves unused could be what the user means to train on.

    `row` is what the first of the source's `raws` has become, and the job maps no columns.
    """
    first = raws[0]
    values = {name: [as_json_text(raw.get(name)) for raw in raws] for name in first if name in unused}
    used = {name.strip().lower(): name for name in first if name not in unused and first[name] is not None}
    if "text" in row and "prompt" not in row:
        _require_plain_text(used.get("text", "text"), row["text"], values)
        return
    question = next((used[name] for name in (*chats.QUESTIONS, "text") if name in used), None)
    answer = next((used[name] for name in chats.ANSWERS + chats.ANSWERS_TO_TEXT if name in used), None)
    usual = {ours: theirs for ours, theirs in used.items() if ours in (*chats.CHATS, "chosen", "rejected")}
    usual |= {"prompt": question} if question else {}
    usual |= {"completion": answer} if answer else {}
    if question:
        _require_whole_question(first, question, usual, values)
    if answer:
        _require_one_answer(first, answer, usual, values)
    if usual and row.keys() & {"messages", "completion"} and "label" not in row:
        _require_no_rating(usual, values)


def _require_plain_text(text: str, first_text: str, values: dict[str, list[str]]) -> None:
    # Some data sets have the whole exchange as a text, beside the parts from which it was put together.
    answers = (some[0].strip() for name, some in values.items() if NAMES_AN_ANSWER.search(words_of(name)))
    if any(len(answer.split()) > 3 and answer in first_text for answer in answers):
        return
    others = [name for name, some in values.items() if not is_bookkeeping(name, some)]
    if others:
        answer = max(others, key=lambda name: bool(NAMES_AN_ANSWER.search(words_of(name))))
        readings = {
            f"learn {_shown(answer)} from {text}": {"prompt": text, "completion": answer},
            "learn the text itself": {"text": text},
        }
        raise TwoReadings(f"{_shown(answer)} could be the answer to {text}", readings)


def _require_whole_question(
    first: Row, question: str, usual: dict[str, str], values: dict[str, list[str]]
) -> None:
    asked = as_json_text(first[question])
    parts = [
        name
        for name, some in values.items()
        if _NAMES_A_PART_OF_THE_QUESTION.fullmatch(words_of(name))
        and not _holds_either(asked, some[0])
        and isinstance(first[question], str)
    ]
    # One column of a single letter is as likely to be something else as a choice.
    if len(parts) > 1 or (parts and len(parts[0]) > 1):
        template = "\n".join(f"{name}: {{{name}}}" for name in first if name in (question, *parts))
        readings = {"show it to the model": usual | {"prompt": template}, "leave it out": usual}
        raise TwoReadings(f"{listed(parts, 5)} could be part of the question", readings)


def _require_one_answer(first: Row, answer: str, usual: dict[str, str], values: dict[str, list[str]]) -> None:
    learned = as_json_text(first[answer])
    for name, some in values.items():
        is_class_number = answer.strip().lower() == "label_text" and name.strip().lower() == "label"
        is_answer = name.strip().lower() in (*chats.ANSWERS, "label") and not is_class_number
        # A bare result beside the whole reply is there for checking it.
        if is_answer and some[0].strip() not in learned:
            readings = {f"learn {answer}": usual, f"learn {name}": usual | {"completion": name}}
            raise TwoReadings(f"both {answer} and {name} could be the answer", readings)


def _require_no_rating(usual: dict[str, str], values: dict[str, list[str]]) -> None:
    for name, some in values.items():
        given = [value for value in some if value]
        labels, words = set(map(label_in, given)), {value.strip().lower() for value in given}
        is_vote = "-1" in words and words <= {"1", "+1", "0", "-1"} and _NAMES_A_RATING.search(words_of(name))
        if is_vote or ("rejected" in words and words & {"approved", "accepted"}):
            cause = f"{_shown(name)} seems to call some answers bad. Remove those, or write it as up and down"
            raise TwoReadings(cause, {"learn every answer": usual})
        is_in_words = not all(re.fullmatch(r"(?i)true|false|yes|no|[01](\.0)?", value) for value in given)
        if False in labels and None not in labels and (is_in_words or _NAMES_A_RATING.search(words_of(name))):
            readings = {"use it as their label": usual | {"label": name}, "learn every answer": usual}
            raise TwoReadings(f"{_shown(name)} seems to call some answers bad", readings)


def _holds_either(first: str, second: str) -> bool:
    return first.strip() in second or second.strip() in first


def _shown(name: str) -> str:
    return one_line(name, 40)


def _as_toml(columns: dict[str, str]) -> str:
    pairs = (f"{ours} = {json.dumps(theirs, ensure_ascii=False)}" for ours, theirs in columns.items())
    return f"columns = {{{', '.join(pairs)}}}"
