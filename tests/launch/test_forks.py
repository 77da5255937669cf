from dataclasses import replace
from pathlib import Path

import pytest
from support.shell import cockpit, column, write_job
from support.trainer import during_steps, fork_here, resume_here, train_here

from cockpit.errors import InputError
from cockpit.files import read_json
from cockpit.launch.fork import forked_job
from cockpit.preflight.sweep import start_sweep
from cockpit.runs.steering import steer


def test_a_fork_with_no_changes_repeats_its_parent(unbroken):
    step = min(unbroken.checkpoints.complete())
    unbroken.write_state(replace(unbroken.state(), status="paused"))
    steer(unbroken, ["rl.temperature=2"])  # after that checkpoint, so not inherited
    fork = fork_here(unbroken, step)
    for name in ("step", "loss", "reward", "kl", "learning_rate"):
        assert column(fork, name) == column(unbroken, name)
    assert column(fork, "time")[step - 1] == column(unbroken, "time")[step - 1]
    assert column(fork, "time")[step] > column(unbroken, "time")[-1]
    assert read_json(fork.result_file) == read_json(unbroken.result_file)

    assert "build on unbroken: unbroken-fork-1" in cockpit("delete", "unbroken", status=2).stderr
    cockpit("delete", "unbroken", "--force")
    assert resume_here(fork, "train.steps=31").state().step == 31


def test_a_forks_settings_win_over_the_restored_optimizer_and_schedule(unbroken, updates):
    changes = [
        "train.learning_rate=0.001",
        "train.schedule=constant",
        "trl.adam_beta1=0.5",
        "trl.weight_decay=0.2",
    ]
    fork = fork_here(unbroken, None, "train.steps=32", "rl.max_new_tokens=3", *changes)
    assert [(u["lr"], u["betas"][0], u["weight_decay"]) for u in updates] == [(0.001, 0.5, 0.2)] * 2
    assert {e["turns"][0]["tokens"] for e in read_json(fork.evaluation_file("before"))} <= {1, 2, 3}
    assert {e["key"] for e in fork.events.read(30) if "key" in e} >= {
        "train.learning_rate",
        "rl.max_new_tokens",
    }


def test_a_fork_with_another_reward_has_its_own_best_and_its_parents_directory(unbroken, monkeypatch, home):
    monkeypatch.chdir(home)
    fork = fork_here(unbroken, None, "train.steps=32", "eval.every=1", "rewards.1.pattern=never")
    assert fork.checkpoints.best() > 30
    assert fork.header()["directory"] == unbroken.header()["directory"]


def test_a_fork_from_the_start_has_the_first_settings_and_pushes_nowhere(tiny, tmp_path):
    with during_steps({1: lambda run: steer(run, ["train.learning_rate=1e-7", "train.steps=3"])}):
        parent = train_here(write_job(tmp_path, tiny), "train.steps=2", "eval.examples=0")
    parent.job_file.write_text(parent.job_file.read_text() + '\n[hub]\nrepo = "me/model"\n')
    job, _ = forked_job(parent, 0, [])
    assert (job.train.learning_rate, job.train.steps, job.hub) == (0.02, 2, None)
    with pytest.raises(InputError, match="push over each other"):
        start_sweep(str(parent.job_file), ["seed=1,2"], None)


def test_a_forks_length_in_epochs_follows_its_own_settings(tiny):
    Path("rows.csv").write_text("question,answer\n" + "".join(f"case {n},yes\n" for n in range(16)))
    settings = ["data.source=rows.csv", "train.epochs=1", "eval.examples=0", "train.save_every=2"]
    parent = train_here("sft", f"model={tiny}", "train.batch_size=4", *settings)
    with pytest.raises(InputError, match="would end at step 2"):
        fork_here(parent, 2, "train.batch_size=8")
    assert column(fork_here(parent, 4, "train.epochs=2"), "step") == list(range(1, 9))


def test_data_that_is_mended_before_the_first_checkpoint_is_read_again(tiny, tmp_path):
    job = write_job(tmp_path, tiny)
    mended = Path("prompts.jsonl").read_text()
    Path("prompts.jsonl").write_text(mended.replace('"letter": "a"', '"letter": 1'))
    run = train_here(job, "train.steps=1", status="failed")
    Path("prompts.jsonl").write_text(mended)
    for continued in (fork_here(run, 0), resume_here(run)):
        assert column(continued, "step") == [1]
