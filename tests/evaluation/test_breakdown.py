from dataclasses import asdict

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import f1_score

from cockpit.data.answers import AnswerKind, Grader
from cockpit.evaluation.breakdown import breakdown
from cockpit.evaluation.comparison import difference
from cockpit.evaluation.forgetting import compare_general
from cockpit.evaluation.general_prompts import GENERAL_PROMPTS
from cockpit.evaluation.intervals import detectable_gains, mean_interval
from cockpit.runs.result_tables import aligned, answer_tables


def records(kind, *pairs):
    grade = Grader(kind).grade
    return [{"expected": a, "given": b, "grade": asdict(grade(a, b))} for a, b in pairs]


@pytest.mark.parametrize("classes", [3, 9, 40])
def test_figures_by_class_are_scikit_learns_and_fit_a_narrow_screen(classes):
    chance, names = np.random.default_rng(0), [f"a rather long class {n}" for n in range(classes)]
    expected, given = [*names, *chance.choice(names, 200)], chance.choice([*names[1:], "?"], 200 + classes)
    found = breakdown(AnswerKind.LABELS, records(AnswerKind.LABELS, *zip(expected, given, strict=True)))
    assert found["macro_f1"] == pytest.approx(f1_score(expected, given, labels=names, average="macro"))
    assert names[0] in found["never_given"]
    assert max(len(line) for table in answer_tables(found) for line in aligned(table)) <= 76


def test_json_is_scored_by_field_and_calls_by_name_and_arguments():
    def shares(kind, *pairs):
        return {
            name: one["accuracy"] for name, one in breakdown(kind, records(kind, *pairs))["parts"].items()
        }

    whole = '{"a": 1, "b": 2}'
    assert shares(AnswerKind.JSON, (whole, whole), (whole, '{"a": 1}'), (whole, "no"), (whole, "{}")) == {
        "valid JSON": 0.75,
        "all fields": 0.25,
        "field a": 0.5,
        "field b": 0.25,
    }
    f, g = '[{"name": "f", "arguments": {"x": 1}}]', '[{"name": "g", "arguments": {}}]'
    assert shares(AnswerKind.CALLS, (f, f), (f, f.replace("1", "2")), (g, f), ("Hello.", "Hi.")) == {
        "names": 0.75,
        "arguments": 0.5,
        "calls of f": 0.5,
        "calls of g": 0,
        "no call": 1,
    }


@pytest.mark.parametrize(("right", "count"), [(0, 20), (51, 60), (60, 60), (300, 1000)])
def test_the_interval_of_an_accuracy_is_clopper_and_pearsons(right, count):
    exact = binomtest(right, count).proportion_ci()
    assert mean_interval([1.0] * right + [0.0] * (count - right)) == pytest.approx(list(exact), abs=0.005)


@pytest.mark.parametrize("count", [60, 400])
def test_the_gains_that_check_names_are_detected_as_it_says(count):
    def is_better(changes):
        pairs = [({"reward": float(change < 0)}, {"reward": float(change > 0)}) for change in changes]
        return difference(pairs, "accuracy")["verdict"] == "better"

    smallest, likely = detectable_gains(count)
    wins = round(smallest * count)
    assert [is_better([1] * n + [0] * (count - n)) for n in (wins - 1, wins)] == [False, True]
    draws = np.random.default_rng(0).choice([1, -1, 0], (100, count), p=[likely + 0.05, 0.05, 0.9 - likely])
    assert 0.72 <= np.mean(list(map(is_better, draws))) <= 0.95


def replies(right=24, stops=24, text="reply {}".format):
    return [
        {
            "subject": prompt.text,
            "task": prompt.skill,
            "reward": float(n < right),
            "given": text(n),
            "logprob": -1,
        }
        | {"turns": [{"clipped": n >= stops, "tokens": 2}]}
        for n, prompt in enumerate(GENERAL_PROMPTS)
    ]


@pytest.mark.parametrize(
    ("after", "losses"),
    [
        (replies(right=20, stops=21), []),
        (replies(right=18), ["gets 18 right where it got 24"]),
        (replies(stops=3), ["stops on 3 where it stopped on 24"]),
        (replies(text=lambda n: "Hm"), ["gives 24 of 24 the same reply"]),
        (replies(text=lambda n: "ab"[n % 2] + "."), ["answers 24 of 24 with a label"]),
    ],
)
def test_only_a_clear_loss_counts_as_forgetting(after, losses):
    assert compare_general(replies(), after, ["A", "B"])["losses"] == losses


def test_no_general_prompt_is_met_by_a_label():
    assert not [
        p for p in GENERAL_PROMPTS for reply in ("", "Billing", "positive", "1") if p.is_met_by(reply)
    ]
