"""A search within a budget. Its trials are real trainers, on threads of this process."""

import os
import threading
from pathlib import Path

import pytest
from support import tickets
from support.shell import cockpit
from support.trainer import during_steps

from cockpit.config.jobfile import as_toml
from cockpit.data.row_set import split_account
from cockpit.errors import InputError
from cockpit.files import read_json
from cockpit.launch import starting as launching
from cockpit.preflight.preview import preview
from cockpit.runs import store
from cockpit.runs.state import Status
from cockpit.search import conductor, starting
from cockpit.search.folder import SearchRecord, Trial, TrialOutcome
from cockpit.search.study import Study
from cockpit.training.process import train_and_report
from cockpit.training.run_logger import RunLogger
from cockpit.workers.protocol import Listener


@pytest.fixture
def start(tiny, monkeypatch):
    def spawn(run, state, ticket, descriptor, foreground, *more):
        def train(lock):
            train_and_report(RunLogger(run), *map(Status, more))
            os.close(lock)

        run.write_state(state)
        threading.Thread(target=train, args=[os.dup(descriptor)]).start()

    monkeypatch.setattr(launching, "_spawn", spawn)
    monkeypatch.setattr(conductor, "_SECONDS_BETWEEN_LOOKS", 0.02)
    monkeypatch.setattr(starting, "go_on", lambda search, seconds: search.allow(seconds))
    monkeypatch.setattr(starting, "preflight", lambda plan, _: preview(plan.job, None) | {"problems": []})
    job = tickets.job(tiny, tickets.rows(150), steps=48, eval={"general": False})
    job["train"]["replay"] = 0
    Path("job.toml").write_text(as_toml(job))
    return lambda *assignments: starting.start_search("job.toml", assignments, "find", 600, Listener())


def test_losers_are_paused_early_and_only_the_winner_meets_the_rows_of_the_verdict(start):
    search = start("train.learning_rate=1e-6,0.02,1e-5")
    conductor.Conductor(search).conduct()
    record = search.read()
    assert record.ending == "Every setting was tried." and len(record.trials) == 3
    winner, *losers = runs = [store.find_run(trial.run) for trial in record.trials]
    assert [trial.outcome for trial in record.trials] == ["finished", "pruned", "pruned"]
    assert all(run.state().status == "paused" and run.state().step < 24 for run in losers)
    assert not any(run.evaluation_file(end).exists() for run in losers for end in ("before", "after"))
    assert record.winner == winner.name and read_json(winner.result_file)["after"] > 0.85
    accounts = [split_account(run.folder / "data") for run in runs]
    assert accounts[0] == accounts[1] == accounts[2]
    assert accounts[0]["selection"] and not {*accounts[0]["selection"]} & {*accounts[0]["held_out"]}

    lines = cockpit("sweep", "find", "--budget", "1m").stdout.splitlines()
    assert lines[1].split()[::3] == ["find-1", "0.02"] and "pruned at step 8" in lines[2]
    assert lines[4] == "The winner is find-1." and "is better than before" in lines[5]


def test_a_search_whose_time_is_up_pauses_its_trial_and_can_go_on(start):
    search = start("train.seed=1,2")
    with during_steps({18: lambda run: search.allow(0)}):
        conductor.Conductor(search).conduct()
    [trial], run = search.read().trials, store.find_run("find-1")
    assert (trial.outcome, run.state().status, search.read().ending) == ("open", "paused", "The time is up.")
    assert search.read().winner == run.name and read_json(run.result_file)["after"] is not None

    search.allow(600)
    conductor.Conductor(search).conduct()
    first, second = search.read().trials
    assert (first.outcome, len(first.reports), run.state().step) == ("finished", 6, 48)
    assert second.outcome in ("finished", "pruned") and second.point != first.point


def test_given_no_keys_it_begins_with_the_job_and_ends_if_the_data_changes(start):
    search = start("train.steps=6")
    record = search.read()
    assert record.assignments(record.first) == ["train.learning_rate=0.02", "train.batch_size=16"]
    with during_steps({3: lambda _: tickets.write_csv("tickets.csv", tickets.rows(150, 7))}):
        conductor.Conductor(search).conduct()
    assert "tickets.csv changed" in search.read().ending and len(search.read().trials) == 1


@pytest.mark.parametrize(
    ("assignment", "told"),
    [
        ("seed=1,2", "train.seed"),
        ("eval.examples=8,9", "would not compare"),
        ("train.epoch=1,2", "train.epochs"),
    ],
)
def test_what_cannot_be_searched_is_refused_before_anything_starts(start, home, assignment, told):
    with pytest.raises(InputError, match=told):
        start(assignment)
    assert not store.all_runs() and not (home / "searches").exists()


def test_no_point_is_tried_twice_even_across_restarts():
    record = SearchRecord({}, [list("abcde"), list("xy")], [2, 0], "accuracy", 1, {}, ".")
    while (study := Study(record)).untried():
        point = study.next_point()
        record.trials.append(Trial("run", point, TrialOutcome.FINISHED, value=-abs(point[0] - 3)))
    assert record.trials[0].point == [2, 0] and len({tuple(trial.point) for trial in record.trials}) == 10
    assert len(record.trials) == 10


def test_a_budget_needs_its_unit():
    assert list(map(starting.seconds_in, ["2h", "1H30m", ".5d", "0"])) == [7200, 5400, 43200, 0]
    for budget in ("2", "-1h", "2 days", ""):
        with pytest.raises(InputError, match="no length of time"):
            starting.seconds_in(budget)


def test_trials_that_fail_end_the_search_and_are_tried_again_when_it_goes_on(start):
    search = start("train.steps=6", "train.seed=1,2,3,4")
    with during_steps({1: lambda _: 1 / 0}):
        conductor.Conductor(search).conduct()
    record = search.read()
    assert (record.ending, len(record.trials), record.winner) == ("Every new trial has failed.", 3, None)
    assert all("ZeroDivisionError" in trial.cause for trial in record.trials)
    for name in ("find-2", "find-3"):  # Trainers in one process would share their random numbers.
        store.delete_run(store.find_run(name))
    conductor.Conductor(search).conduct()
    first, *_ = trials = search.read().trials
    assert (first.outcome, first.cause, len(trials)) == ("finished", None, 4) and search.read().winner
