"""Pairs of a better and a worse answer, and single answers with a label."""

import re
from typing import Any

from cockpit.data.formats.chats import ANSWERS, answer_in, first_of, question_in
from cockpit.data.formats.values import as_json_text, truth
from cockpit.data.rows import BadRow, Message, Row
from cockpit.data.transcripts import whole_turns
from cockpit.text import one_line

_RATINGS = dict.fromkeys(("up", "good", "👍"), True) | dict.fromkeys(("down", "bad", "👎"), False)
_SIDES = (
    ("chosen", "rejected"),
    ("chosen_messages", "rejected_messages"),
    ("chosen_response", "rejected_response"),
    ("response_chosen", "response_rejected"),
    ("preferred_output", "non_preferred_output"),  # OpenAI
    *((name, "rejected_response") for name in ("messages", *ANSWERS)),  # ms-swift
    ("messages", "rejected_messages"),
    *((name, "rejected") for name in ANSWERS),
)


def pair(row: Row) -> Row | None:
    names = next(((a, b) for a, b in _SIDES if row.get(a) is not None and row.get(b) is not None), None)
    if names is None and _is_ranked_output(row):
        row, names = row | dict(zip(_SIDES[0], row["output"], strict=True)), _SIDES[0]
    if names is None:
        return None
    chosen, rejected = (_side(row, name) for name in names)
    rest = {key: value for key, value in row.items() if key not in names}
    if len(chosen) > 1 and rejected[0]["role"] == "assistant" != chosen[0]["role"]:
        rejected = chosen[:-1] + rejected  # Only one side is written out in full.
    # The sides share whole turns or nothing: a common beginning within a turn is no prompt.
    pairs = enumerate(zip(chosen[:-1], rejected[:-1], strict=False))
    shared = next((index for index, (a, b) in pairs if a != b), min(len(chosen), len(rejected)) - 1)
    prompt = chosen[:shared] if any(m["role"] == "user" for m in chosen[:shared]) else question_in(rest)
    if not prompt:
        raise BadRow("the pair has no prompt, and its sides share no first turn.")
    if prompt != chosen[:shared]:
        prompt = prompt + chosen[:shared]
    if prompt[-1:] == chosen[-1:] and len(prompt) > 1:
        prompt = prompt[:-1]  # A `messages` column repeats the chosen answer.
    return {"prompt": prompt, "chosen": chosen[shared:], "rejected": rejected[shared:]}


def labelled(row: Row) -> Row | None:
    name = first_of(row, ("label", "kto_tag"))
    label = label_in(row[name]) if name else None
    if label is None or (asked := question_in(row)) is None:
        return None
    if answer := first_of(row, ANSWERS):
        return {"prompt": asked, "completion": answer_in(row, answer), "label": label}
    if asked[-1]["role"] == "assistant":
        return {"prompt": asked[:-1], "completion": asked[-1:], "label": label}
    return None


def label_in(value: Any) -> bool | None:
    """Return whether a value calls an answer good, or None if it is no such label."""
    word = re.sub("^thumbs?[ _-]?", "", str(value).strip().lower())
    return _RATINGS.get(word, truth(value))


def require_label(row: Row) -> None:
    """Raise if the row has an answer, and the column mapped to `label` does not say whether it is good."""
    asked = question_in(row)
    has_answer = first_of(row, ANSWERS) or (asked and asked[-1]["role"] == "assistant")
    if has_answer and label_in(row.get("label")) is None:
        raise BadRow(
            f"its label is {one_line(as_json_text(row.get('label')), 40) or 'empty'}. "
            "A label is true or false, up or down, yes or no, good or bad, or 1 or 0."
        )


def _is_ranked_output(row: Row) -> bool:
    """Return whether the row is in LLaMA-Factory's older form: Alpaca with two outputs, the better first."""
    output = row.get("output")
    is_two = isinstance(output, list) and len(output) == 2 and all(isinstance(text, str) for text in output)
    return is_two and "instruction" in row


def _side(row: Row, name: str) -> list[Message]:
    return (whole_turns(row[name]) if isinstance(row[name], str) else None) or answer_in(row, name)
