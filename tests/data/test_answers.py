"""Which answers can be checked without a reward, and which rows are held out to check them."""

import json
from collections import Counter
from pathlib import Path

import pytest

from cockpit.config.algorithms import Kind
from cockpit.config.job import Job
from cockpit.data.answers import AnswerKind, AnswerSurvey, Grader
from cockpit.data.copying import Measured
from cockpit.data.equality import are_equal
from cockpit.data.kinds import rows_for
from cockpit.data.questions import Question, question_in, question_of
from cockpit.data.row_set import RowSet
from cockpit.data.split import write_split
from cockpit.rewards.text_checks import ExactMatch

PROSE = "This answer goes on and on in so many words that no two people would write it alike, number {}."


def calling(name, **arguments):
    return {"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": arguments}}]}


def question(answer):
    said = answer if isinstance(answer, dict) else {"role": "assistant", "content": answer}
    [row] = rows_for(Kind.DEMONSTRATIONS, {"messages": [{"role": "user", "content": "?"}, said]}, None, {})
    return question_of(row)


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (lambda n: ["Billing", "billing.", "Lost parcel"][n % 3], "labels"),
        (lambda n: f"<think>{PROSE.format(n)}</think>{'ab'[n % 2]}", "labels"),
        (lambda n: str(n % 5), "labels"),
        (lambda n: str(n % 20), "values"),
        (lambda n: f"Town {n}", "values"),
        (lambda n: json.dumps({"id": n, "why": PROSE}), "json"),
        (lambda n: calling("look_up", id=n) if n % 4 else PROSE, "calls"),
        (lambda n: calling("run", code=PROSE), None),
        (lambda n: json.dumps({"essay": PROSE}), None),
        (PROSE.format, None),
        (lambda n: "这个回答很长很长而且没有任何空格所以不是标签" + str(n), None),
        (lambda n: "วันนี้ฉันไปโรงเรียนแต่เช้าและกลับบ้านตอนเย็นกับเพื่อนสองคน" + str(n), None),
        (lambda n: ["กรุงเทพ", "เชียงใหม่"][n % 2], "labels"),
        (lambda n: "yes", None),
    ],
)
def test_the_kind_of_answer_is_told_from_the_data(answer, kind):
    assert AnswerSurvey(question(answer(n)) for n in range(90)).kind() == kind


@pytest.mark.parametrize(
    ("kind", "expected", "given", "is_right"),
    [
        ("labels", "Billing", " billing. ", True),
        ("labels", "Billing", "The queue is billing.", False),
        ("labels", "C", "C++", False),
        ("labels", "Café", "Cafe\u0301", True),
        ("values", "NaCl", "nacl", False),
        ("values", "Zürich", "Zu\u0308rich", True),
        ("values", "ＡＢ１２", "AB12", True),
        ("values", "x²", "x2", False),
        ("values", "29.00", "29", True),
        ("values", "1,200", "1200", True),
        ("values", "1,2", "12", False),
        ("values", "007", "7", False),
        ("values", "12345678901234567891", "12345678901234567892", False),
        ("values", "Oslo, Rome", "Rome, Oslo", False),
        ("json", '{"a": 1, "b": {"c": "x"}}', '```json\n{"b": {"c": "x"}, "a": 1.0}\n```', True),
        ("json", '{"a": 1, "b": {"c": "x"}}', '{"a": 1, "b": {"c": "y"}}', False),
        ("json", '{"a": 1}', '{"a": 1, "invented": 2}', False),
        ("json", '{"a": 1}', '{"a": true}', False),
        ("json", '{"a": "é"}', '{"a": "e\u0301"}', True),
        ("json", '{"a": ["x", "y"]}', '{"a": ["y", "x"]}', False),
        ("json", json.dumps({"a": 1, "why": PROSE}), '{"a": 1, "why": "other words"}', True),
        ("json", json.dumps({"a": 1, "why": PROSE}), '{"a": 1}', False),
        ("json", '{"a": null}', "null", False),
        ("json", '{"a": 1}', "[" * 100_000, False),
        (
            "calls",
            '[{"name": "f", "arguments": {"x": 1}}, {"name": "g"}]',
            '[{"name": "g"}, {"arguments": {"x": 1}, "name": "f"}]',
            True,
        ),
        (
            "calls",
            '[{"name": "f", "arguments": {"x": 1}}]',
            '[{"name": "f", "arguments": {"x": "1"}}]',
            False,
        ),
        ("calls", "No tool fits.", "I cannot.", True),
        ("calls", "No tool fits.", '[{"name": "f"}]', False),
        ("calls", "No tool fits.", None, False),
    ],
    ids=lambda value: str(value)[:12],
)
def test_grading(kind, expected, given, is_right):
    assert Grader(AnswerKind(kind)).grade(expected, given).is_right == is_right


@pytest.mark.parametrize("written", [str, lambda version: json.dumps({"version": version})])
def test_codes_that_are_equal_as_numbers_stay_distinct_where_the_data_has_both(written):
    answers = [written(version) for version in ("3.1", "3.10", "2")]
    survey = AnswerSurvey(Question({"prompt": "?"}, {"role": "assistant", "content": one}) for one in answers)
    grader = Grader(survey.kind(), codes=survey.codes())
    assert not grader.grade(written("3.1"), written("3.10")).is_right
    assert grader.grade(written("2"), written("2.0")).is_right


def test_signs_and_units_of_numbers():
    assert are_equal("$29", "$29.00") and are_equal("29%", "29.0%") and are_equal("+5", "5")
    assert not (are_equal("$29", "29%") or are_equal("+4712345678", "4712345678"))


def test_free_text_must_at_least_be_there():
    expected = json.dumps({"kind": "a", "why": "many words " * 9})
    grades = [
        Grader(AnswerKind.JSON).grade(expected, json.dumps({"kind": "a", "why": why}))
        for why in ("x", "", None)
    ]
    assert [grade.is_right for grade in grades] == [True, False, False]


@pytest.mark.parametrize("wrapped", [lambda one: one, lambda one: {"anyOf": [one, {"type": "null"}]}])
def test_a_default_counts_behind_a_reference(wrapped):
    inner = {"properties": {"unit": {"default": "C"}, "next": {"$ref": "#/$defs/Range"}}}
    schema = {"properties": {"range": wrapped({"$ref": "#/$defs/Range"})}, "$defs": {"Range": inner}}
    tools, grader = [{"function": {"name": "f", "parameters": schema}}], Grader(AnswerKind.CALLS)
    bare, usual, other = (
        json.dumps([{"name": "f", "arguments": {"range": unit}}])
        for unit in ({}, {"unit": "C"}, {"unit": "F"})
    )
    assert grader.grade(bare, usual, tools).is_right and not grader.grade(bare, other, tools).is_right


def test_exact_match_takes_a_list_whole_or_one_of_its_items():
    scores = [ExactMatch().score(reply, {"answer": ["bug", "ui"]}) for reply in ('["bug", "ui"]', "ui", "[]")]
    assert scores == [1, 1, 0]


@pytest.mark.parametrize(
    ("arguments", "is_right"),
    [({"unit": "C"}, True), ({"unit": "F"}, False), ({"days": [2, 1]}, True), ({"route": ["b", "a"]}, False)],
)
def test_a_schemas_defaults_and_sets_count(arguments, is_right):
    properties = {"unit": {"default": "C"}, "days": {"uniqueItems": True}}
    tools = [{"function": {"name": "f", "parameters": {"properties": properties}}}]
    usual = {"days": [1, 2], "route": ["a", "b"]}
    expected, given = (json.dumps([{"name": "f", "arguments": usual | more}]) for more in ({}, arguments))
    assert Grader(AnswerKind.CALLS).grade(expected, given, tools).is_right == is_right


TAGS = [["billing", "refund"], ["login", "mobile"], ["billing", "mobile"], ["login"]]


@pytest.mark.parametrize(
    ("asked", "answer", "sets"),
    [
        (lambda tags: "Tag it.", ", ".join, [""]),
        (lambda tags: "Choose from billing, refund, login and mobile.", "; ".join, [""]),
        (lambda tags: "Tag it.", lambda tags: json.dumps({"tags": tags, "at": [3, 4]}), ["tags"]),
        (lambda tags: f"Sort: {' '.join(tags[::-1])}", ", ".join, []),
        (
            lambda tags: "Which route?",
            lambda tags: ", ".join(tags if tags[1:] else ["refund", "billing"]),
            [],
        ),
        (lambda tags: "Where?", lambda tags: f"{len(tags[0])}, 9", []),
    ],
)
def test_sets_of_labels_are_told_from_lists_whose_order_matters(asked, answer, sets):
    questions = [
        Question({"prompt": asked(tags)}, {"role": "assistant", "content": answer(tags)}) for tags in TAGS * 3
    ]
    survey = AnswerSurvey(questions)
    assert survey.sets() == sets
    grade = Grader(survey.kind(), [*survey.classes().values()], sets).grade(
        answer(TAGS[2]), answer(TAGS[2][::-1])
    )
    assert grade.is_right == bool(sets)


def test_a_conversation_is_asked_for_its_first_call_and_a_bad_answer_is_not_expected():
    user, result = {"role": "user", "content": "?"}, {"role": "tool", "content": "4"}
    chat = [user, calling("add"), result, {"role": "assistant", "content": "Four."}]
    [row] = rows_for(Kind.DEMONSTRATIONS, {"messages": chat}, None, {})
    assert question_of(row).row["prompt"] == "?"
    assert question_of(row).expected == '[{"name": "add", "arguments": {}}]'
    [bad] = rows_for(Kind.LABELLED, {"prompt": "?", "completion": "no", "label": False}, None, {})
    assert question_of(bad).expected is None


@pytest.mark.parametrize(
    ("row", "answer", "columns"),
    [
        ({"text": "late", "system": "Sort."}, "label", {}),
        ({"prompt": "Why?", "context": "A parcel."}, "response", {}),
        ({"instruction": "Sort.", "input": "late"}, "output", {}),
        (
            {"Summary": "late", "question": "unused"},
            "Queue",
            {"prompt": "On {Summary}", "completion": "Queue"},
        ),
    ],
)
def test_a_row_without_its_answer_is_asked_as_it_was_trained(row, answer, columns):
    [trained] = rows_for(Kind.DEMONSTRATIONS, row | {answer: "ship"}, None, columns)
    for asked, expected in ((row, None), (row | {answer: ""}, None), (row | {answer: "ship"}, "ship")):
        found = question_in(asked, None, columns, is_rl=False)
        assert (found.row["prompt"], found.expected) == (question_of(trained).row["prompt"], expected)


def split(labels, name="data", **more):
    rows = ({"prompt": f"ticket {n}", "completion": label} for n, label in enumerate(labels))
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    job = Job.model_validate({"model": "m", "algorithm": "sft", "data": [{"source": "rows.jsonl"}]} | more)
    write_split(job, Path(name), lambda row: [Measured(row, 1)])
    return RowSet(Path(name), 42)


def prompts(rows):
    return {question_of(row).row["prompt"] for row in rows}


def test_every_class_is_held_out_in_its_share_unless_it_has_one_row():
    rows = split(["a"] * 240 + ["b"] * 57 + ["c"] * 2 + ["single"])
    assert Counter(question_of(row).expected for row in rows.held_out()) == {"a": 48, "b": 11, "c": 1}
    assert rows.account["classes"]["c"] == {"train": 1, "held_out": 1}
    assert "single" in rows.notes["classes"]
    many = split([f"class {n % 50}" for n in range(200)], "many")
    assert len({question_of(row).expected for row in many.held_out()}) == 50


@pytest.mark.parametrize(("count", "verdict", "selection"), [(100, 20, 0), (300, 60, 0), (2500, 200, 100)])
def test_the_held_out_set_grows_with_the_data_and_follows_from_it_and_the_seed(count, verdict, selection):
    labels = ["ab"[n % 2] for n in range(count)]
    rows = split(labels)
    held_out, trained = prompts(rows.held_out()), prompts(rows.sample(count))
    chosen_on = prompts(rows.selection()) if rows.has_selection else set()
    assert (len(held_out), len(chosen_on), len(held_out | chosen_on | trained)) == (verdict, selection, count)
    assert len(trained) == count - verdict - selection
    assert prompts(split(labels, "longer", train={"steps": 9999}).held_out()) == held_out
    assert prompts(split(labels, "other", seed=1).held_out()) != held_out


def test_the_best_checkpoint_is_never_chosen_on_the_users_own_held_out_set():
    own = ({"prompt": f"case {n}", "completion": "ab"[n % 2]} for n in range(40))
    Path("test.jsonl").write_text("\n".join(map(json.dumps, own)))
    rows = split(["ab"[n % 2] for n in range(300)], eval={"source": "test.jsonl"})
    held_out, chosen_on, trained = map(prompts, (rows.held_out(), rows.selection(), rows.sample(300)))
    assert (len(held_out), len(chosen_on), len(trained)) == (40, 20, 280)
    assert len(held_out | chosen_on | trained) == 340


def test_empty_objects_count_as_json():
    answers = ['{"people": "two"}', "{}"] * 10
    assert AnswerSurvey(map(question, answers)).kind() == AnswerKind.JSON
