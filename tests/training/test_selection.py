"""Ending early, the best checkpoint as the run's model, and scores that are made only once."""

from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import tickets
from support.shell import column
from support.trainer import conducted, during_steps, fork_here, resume_here, train_here, unspawned

from cockpit.data.answers import AnswerKind, Grader
from cockpit.data.row_set import split_account
from cockpit.data.tailoring import usual_batch
from cockpit.errors import Paused
from cockpit.files import read_json
from cockpit.launch import starting
from cockpit.runs.earlier_results import result_at
from cockpit.runs.result import FEW_SHOT
from cockpit.runs.state import Status
from cockpit.runs.steering import steer
from cockpit.runs.weights import find_weights
from cockpit.training.evaluation import Evaluator
from cockpit.training.selection import CheckpointSelector, scores_without_gain


def job_with(tiny, train, **more):
    job = tickets.job(tiny, tickets.rows(300), **more)
    job["train"] |= train
    return job


def weights(folder):
    return (folder / "adapter_model.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("accuracies", "losses", "count"),
    [
        ([0.5, 0.6, 0.7], [1, 1, 1], 0),
        ([0.5, 0.7, 0.7, 0.6], [1, 1, 1, 1], 2),
        ([0.7, 0.7, 0.7], [1, 0.9, 0.8], 0),
        ([1.0, 1.0, 1.0], [0.003, 0.002, 0.001], 2),
        ([0.0, 0.0], ["nan", "nan"], 1),
    ],
)
def test_a_score_gains_by_a_new_high_or_a_clearly_lower_loss(accuracies, losses, count):
    scored = [{"eval_accuracy": a, "eval_loss": b} for a, b in zip(accuracies, losses, strict=True)]
    assert scores_without_gain(scored, "accuracy") == count


def test_a_run_that_goes_wrong_ends_early_and_its_model_is_the_best_checkpoint(tiny):
    job = job_with(tiny, {"steps": 100, "early_stop": 2}, eval={"every": 0.1})
    with during_steps({28: lambda run: steer(run, ["train.learning_rate=3.0"])}):
        with patch.object(Evaluator, "score_start", side_effect=Paused("It is a shutdown.")):
            run = train_here(job, status="paused")
        ended = run.state().step
        resume_here(run)
    best, result = run.checkpoints.best(), read_json(run.result_file)
    assert best <= 30 < run.state().step == ended <= 60 and run.final_step() == best
    assert find_weights(run.name).adapter == run.model_folder
    assert weights(run.model_folder) == weights(run.checkpoints.complete()[best])
    last = list(run.metrics.read())[-1]
    assert last["eval_accuracy"] < 0.7 and result["after"] > 0.9 and result_at(run, best) == result
    assert f"step {best}" in run.state().notes["model"] and "ended early" in run.state().notes["early stop"]
    account = split_account(run.folder / "data")
    assert len(account["selection"]) >= 20 and not {*account["selection"]} & {*account["held_out"]}

    with unspawned():
        starting.score_again(run)
    assert read_json(conducted(run, "finished", Status.FINISHED).result_file) == result

    fork = fork_here(run, None, "train.learning_rate=1e-6", "eval.every=2")
    assert fork.state().step >= best + 4 and read_json(fork.result_file)["after"] > 0.9

    resume_here(run, "train.early_stop=0", f"train.steps={ended + 2}")
    assert run.final_step() == ended + 2 and result_at(run, best) == result
    assert weights(run.model_folder) == weights(run.checkpoints.complete()[ended + 2])
    assert not {"model", "early stop"} & {*run.state().notes}


def test_only_a_job_that_leaves_its_length_open_ends_early(tiny):
    job = tickets.job(tiny, tickets.rows(30))
    assert "early_stop" not in train_here(job | {"train": {"epochs": 1}}).job_values()["train"]
    train = train_here(job | {"train": {}}).job_values()["train"]
    assert (train["early_stop"], train["batch_size"], train["epochs"]) == (2, 4, 6)


@pytest.mark.parametrize(
    ("rows", "has_free_text", "size"),
    [
        (20, False, 4),
        (150, False, 8),
        (360, False, 16),
        (360, True, 8),
        (19_000, True, 16),
        (10**5, True, 32),
    ],
)
def test_the_batch_follows_the_data(rows, has_free_text, size):
    assert usual_batch(rows, has_free_text) == size


def test_the_training_seed_changes_the_order_and_a_second_run_does_not_score_the_start(tiny):
    first = train_here(job_with(tiny, {"steps": 3}))
    with patch.object(Evaluator, "score_start", side_effect=AssertionError):
        second = train_here(job_with(tiny, {"steps": 3, "seed": 1, "learning_rate": 0.01}))
    assert split_account(first.folder / "data") == split_account(second.folder / "data")
    assert column(first, "loss")[0] != column(second, "loss")[0]
    rivals = [read_json(run.result_file)["trivial"] for run in (first, second)]
    assert rivals[0].keys() == rivals[1].keys() and FEW_SHOT in rivals[1]

    other_prompt = train_here(job_with(tiny, {"steps": 1}, system="sort them"))
    assert "sort them" in read_json(other_prompt.evaluation_file("before"))[0]["turns"][0]["prompt"]
    job = job_with(tiny, {"steps": 1})
    Path("tickets.csv").write_text(Path("tickets.csv").read_text().replace("parcel", "box"))
    assert any("box" in one["subject"] for one in read_json(train_here(job).evaluation_file("before")))


def test_the_start_is_cut_short_once_it_is_wrong_and_the_trained_model_never(tiny):
    run = train_here(job_with(tiny, {"steps": 1, "learning_rate": 1e-9}, eval={"max_new_tokens": 40}))
    before, after = (read_json(run.evaluation_file(end)) for end in ("before", "after"))
    lengths = [[one["turns"][0]["tokens"] for one in end] for end in (before, after)]
    assert max(lengths[0]) <= 16 < 40 == max(lengths[1])
    assert [one["reward"] for one in before] == [one["reward"] for one in after]


@given(
    st.sampled_from(
        [
            ("Card lost", " card   LOST."),
            ("café", "CAFE\u0301"),
            ("한국어 뉴스", "\u1112\u1161\u11ab\u1100\u116e\u11a8\u110b\u1165 뉴스"),
            ("ガス", "ｶﾞｽ"),
            ("1000", "1,000.000"),
            ('{"a": 1}', '```json\n{"a":1}\n```'),
        ]
    ),
    st.integers(0, 20),
)
def test_no_right_answer_is_cut_short(pair, length):
    (expected, given), grader = pair, Grader(AnswerKind.JSON if "{" in pair[0] else AnswerKind.LABELS)
    assert grader.grade(expected, given.strip()).is_right
    assert grader.could_be_right(expected, given[:length].strip())
    assert grader.could_be_right(expected, "I am sorry") == (expected == "1000")


@pytest.mark.parametrize(("lead", "step"), [(0.02, 20), (0.5, 10)])
def test_an_earlier_checkpoint_is_the_model_only_if_its_lead_is_more_than_noise(tiny, lead, step):
    def merit_of(selector, metrics):
        is_last = selector._scoring.trainer.state.global_step == 20
        return ("held out", 0.4 if is_last else 0.4 + lead) if "eval_accuracy" in metrics else None

    job = job_with(tiny, {"steps": 20, "early_stop": 2}, eval={"every": 10})
    Path("tickets.csv").write_text(Path("tickets.csv").read_text().replace("parcel", "refund"))
    with patch.object(CheckpointSelector, "_held_out_merit", merit_of):
        run = train_here(job)
    assert 0.2 < list(run.metrics.read())[-1]["eval_accuracy"] < 0.9 and run.final_step() == step
