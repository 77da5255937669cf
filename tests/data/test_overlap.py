"""Nothing that is held out is in a training row."""

import json
import random
import shutil
import string
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cockpit.config.algorithms import Kind
from cockpit.config.job import Job
from cockpit.data import copying
from cockpit.data.copying import Measured
from cockpit.data.formats.chats import is_plain_chat
from cockpit.data.kinds import rows_for
from cockpit.data.row_set import RowSet
from cockpit.data.rows import Unfit
from cockpit.data.split import write_split
from cockpit.errors import InputError

ROLES = st.sampled_from(["system", "user", "assistant", "tool", "human"])
CONTENTS = st.sampled_from(["a", " b\n", "", " ", "<image>", "<think>c</think>d", "[1]", 1])
GREETING = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello!"}]


def chats(count, turns=4):
    """Every message names its chat."""
    chance = random.Random(0)
    return [
        [
            {"role": ("user", "assistant")[n % 2], "content": f"chat{chat} {chance.random()}"}
            for n in range(2 * turns)
        ]
        for chat in range(count)
    ]


def split(rows, algorithm="sft", measure=lambda row: [Measured(row, 1)], **evaluation):
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    rewards = {"rewards": [{"use": "length"}]} if algorithm == "grpo" else {}
    values = {"model": "m", "algorithm": algorithm, "data": [{"source": "rows.jsonl"}], "eval": evaluation}
    write_split(Job.model_validate(values | rewards), Path("data"), measure)
    return RowSet(Path("data"), 42)


def chats_in(rows):
    return [
        {word for word in json.dumps(row).replace('"', " ").split() if word.startswith("chat")}
        for row in rows
    ]


def answer(text):
    return [{"role": "assistant", "content": text}]


def line(message):
    return f"{message['content']} is what was said"


SAVINGS = {
    "a row a turn": lambda chat: [{"messages": chat[:end]} for end in (2, 4, 6, 8)],
    "after a greeting": lambda chat: [{"messages": GREETING + chat[:end]} for end in (0, 2, 4, 6, 8)],
    "the last two turns": lambda chat: [{"messages": chat[start : start + 4]} for start in (0, 2, 4)],
    "as prompts": lambda chat: [
        {"prompt": chat[: end - 1], "completion": [chat[end - 1]]} for end in (2, 4, 8)
    ],
    "branches": lambda chat: [{"messages": chat[:2] + chat[start : start + 2]} for start in (2, 4, 6)],
    "other first answers": lambda chat: [
        {"messages": [chat[0], chat[n], chat[n + 1], chat[7]]} for n in (1, 3, 5)
    ],
    "other system prompts": lambda chat: [{"system": rule, "messages": chat[:2]} for rule in "abc"],
    "as one prompt": lambda chat: [
        {"prompt": "".join(f"Speaker: {line(m)}\n" for m in chat[:n]), "completion": line(chat[n])}
        for n in (1, 3, 5)
    ],
    "history as input": lambda chat: [
        {"instruction": line(chat[n]), "input": "\n".join(map(line, chat[:n])), "output": line(chat[n + 1])}
        for n in (0, 2, 4)
    ],
    "reworded": lambda chat: [
        {"prompt": form.format(line(chat[0])), "completion": "yes"}
        for form in ("{}", "{}?", "Please answer: {}")
    ],
    "pairs": lambda chat: [
        {"prompt": chat[:n], "chosen": [chat[n]], "rejected": answer("no")} for n in (1, 3, 5)
    ],
}


@pytest.mark.parametrize("algorithm", ["sft", "grpo"])
@pytest.mark.parametrize("saving", SAVINGS)
def test_a_conversation_stays_on_one_side(saving, algorithm):
    rows = split([row for chat in chats(40) for row in SAVINGS[saving](chat)], algorithm)
    held_out, trained = chats_in(rows.held_out()), chats_in(rows.for_step(1, len(rows)))
    assert [len(names) for names in held_out] == [1] * 8
    assert (len(set().union(*held_out)), len(set().union(*trained))) == (8, 32)
    assert not set().union(*held_out) & set().union(*trained)


def test_shared_examples_and_a_shared_ending_do_not_tie_rows_together():
    examples = chats(1)[0]
    rows = split([{"messages": examples + chat + GREETING} for chat in chats(41, turns=1)[1:]])
    assert (len(rows.held_out()), len(rows)) == (8, 32)


def test_overlapping_windows_of_a_text_stay_on_one_side():
    chance, rows = random.Random(0), []
    for text in range(20):
        words = [f"chat{text} " + "".join(chance.choices(string.ascii_lowercase, k=5)) for _ in range(200)]
        rows += [
            {"text": "Notice. " * 20 + " ".join(words[start : start + 80])} for start in range(0, 160, 40)
        ]
    rows = split(rows)
    assert len(rows.held_out()) == 4
    assert not set().union(*chats_in(rows.held_out())) & set().union(*chats_in(rows.for_step(1, len(rows))))


def test_rows_that_overlap_the_users_own_held_out_set_are_left_out_and_counted():
    whole = chats(10)
    Path("own.jsonl").write_text("\n".join(json.dumps({"messages": chat[:2]}) for chat in whole[:3]))
    rows = split([{"messages": chat} for chat in whole], source="own.jsonl")
    assert (len(rows), rows.notes["overlap"]) == (
        7,
        "Left 3 rows out of training for overlapping held-out ones.",
    )


def test_of_a_large_source_a_seeded_sample_is_checked_first_and_the_rest_as_they_are_drawn(monkeypatch):
    monkeypatch.setattr(copying, "CHECKED_WHOLE", 500)
    monkeypatch.setattr(copying, "SAMPLE", 100)
    checked = []

    def measure(row):
        checked.append(number := int(row["text"]))
        if number % 2:
            raise Unfit("odd")
        return [Measured(row, 1)]

    rows = split([{"text": str(number)} for number in range(2000)], measure=measure)
    assert 400 < sum(checked[:100]) / 200 < 600  # from all over the file
    assert len(checked) < 200
    assert rows.account["unchecked"] == 1900
    assert {int(row["text"]) % 2 for row in rows.held_out()} == {0}
    rows.fits = lambda row, step: int(row["text"]) % 2 == 0
    assert [int(row["text"]) % 2 for row in rows.for_step(3, 16)] == [0] * 16
    assert rows.for_step(3, 16) == rows.for_step(3, 16)


def test_in_a_large_source_no_row_that_is_drawn_overlaps_a_held_out_one(monkeypatch):
    monkeypatch.setattr(copying, "CHECKED_WHOLE", 500)
    monkeypatch.setattr(copying, "SAMPLE", 200)
    saved = [{"messages": chat[:end]} for chat in chats(300) for end in (2, 4, 6, 8)]
    rows = split(saved)
    held_out, drawn = (
        set().union(*chats_in(some)) for some in (rows.held_out(), rows.for_step(1, len(rows)))
    )
    assert (len(held_out), len(drawn), held_out & drawn) == (len(rows.held_out()), 300 - len(held_out), set())
    assert len(held_out) > 20
    shutil.rmtree("data")
    with pytest.raises(InputError, match="none is left to train on"):
        split(saved, source="rows.jsonl")


@given(st.lists(st.fixed_dictionaries({"role": ROLES, "content": CONTENTS}), max_size=4))
@settings(max_examples=400, suppress_health_check=list(HealthCheck))
def test_a_plain_chat_is_what_reading_it_would_give(messages):
    row = {"messages": messages}
    with mock.patch("cockpit.data.formats.messages.is_plain", return_value=False):
        assert not is_plain_chat(row) or rows_for(Kind.DEMONSTRATIONS, row, None, {}) == [row]


def test_a_shared_instruction_or_answer_does_not_tie_rows_together():
    rows = split(
        {
            "prompt": f"Please read this and reply in style {n % 10}.\ncase {n}",
            "completion": f"a long canned reply {n % 50} " * 9,
        }
        for n in range(300)
    )
    assert (len(rows.held_out()), len(rows)) == (60, 240)
