"""Real trainer processes, driven through the commands."""

import json
import os
import signal
import subprocess
from pathlib import Path
from statistics import fmean

import pytest
from support.shell import STEPS, cockpit, column, command, show, wait_for, write_job
from support.trainer import resume_here, train_here

from cockpit.runs import controls, store
from cockpit.runs.controls import Control


def hold_at(run, step):
    """Let the run go on until it is in the middle of `step`."""
    Path("gate.new").write_text(str(step))
    Path("gate.new").replace("gate")
    wait_for(lambda: (run.state().step == step - 1 and run.state().phase == "training") or not run.is_alive())
    assert run.is_alive(), run.state().error


def request_at(run, step, name):
    hold_at(run, step)
    asking = subprocess.Popen(command(name, run.name), stdout=subprocess.PIPE, text=True)
    wait_for(lambda: controls.pending(run) == {Control(name)})
    Path("gate").write_text(str(step + 1 if name == "save" else 99))
    return asking.communicate(timeout=60)[0]


def test_a_reward_of_the_users_own_is_learned_and_everything_is_recorded(unbroken):
    shown = show("unbroken")
    assert (shown["status"], shown["step"], shown["total_steps"], shown["error"]) == (
        "finished",
        30,
        30,
        None,
    )
    assert shown["eval"]["examples"] == 8
    assert shown["eval"]["interval"][0] > 0
    assert shown["eval"]["after"] - shown["eval"]["before"] == pytest.approx(shown["eval"]["difference"])
    metrics = [json.loads(line) for line in cockpit("metrics", "unbroken").stdout.splitlines()]
    assert [record["step"] for record in metrics] == list(range(1, STEPS + 1))
    assert metrics[0]["rewards/wanted_letter/mean"] < 0.1 < 0.3 < metrics[-1]["rewards/wanted_letter/mean"]
    assert metrics[0]["kl"] == 0 < metrics[-1]["kl"]
    rollouts = [json.loads(line) for line in cockpit("rollouts", "unbroken").stdout.splitlines()]
    assert len(rollouts) == 32 * STEPS
    assert fmean(episode["reward"] for episode in rollouts[-32:]) == pytest.approx(metrics[-1]["reward"])
    for episode in rollouts:
        [turn] = episode["turns"]
        assert turn["prompt"].startswith("<s><system>be brief<end><user>question")
        assert episode["reward"] == turn["completion"].count("a") / 6 + 0.25 * episode["rewards"]["regex"]
    held_out = {episode["subject"] for episode in json.loads(unbroken.evaluation_file("after").read_text())}
    assert not held_out & {episode["subject"] for episode in rollouts}
    assert json.loads((unbroken.folder / "versions.json").read_text())[0]["trl"]
    assert unbroken.checkpoints.marker(STEPS)["micro_batch_tokens"] == 16_384
    assert (unbroken.model_folder / "adapter_model.safetensors").is_file()


def test_a_run_that_is_left_paused_killed_and_stopped_repeats_an_unbroken_one(unbroken, tiny, tmp_path):
    Path("gate").write_text("3")
    arguments = command("train", write_job(tmp_path, tiny), "--name", "broken")
    following = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True)
    run = wait_for(lambda: store.run_named("broken"))
    hold_at(run, 3)
    following.send_signal(signal.SIGHUP)
    assert "cockpit stop broken" in following.communicate(timeout=20)[1]

    assert "checkpoint at step 4" in request_at(run, 4, "save")
    assert "paused at step 8" in request_at(run, 8, "pause")
    assert 1 < column(run, "epoch")[-1] < 2
    assert (show("broken")["pid"], run.is_alive()) == (None, False)

    Path("prompts.jsonl").write_text('{"prompt": "the file has changed"}')
    Path("gate").write_text("14")
    assert "keeps its own copy" in cockpit("resume", "broken", status=2).stderr
    cockpit("resume", "broken", "--detach", "--yes")
    hold_at(run, 14)
    os.kill(show("broken")["pid"], signal.SIGKILL)
    wait_for(lambda: run.state().status == "interrupted")

    (run.checkpoints.folder / "checkpoint-20").mkdir()
    cockpit("resume", "broken", "--detach")
    assert "stopped at step 22" in request_at(run, 22, "stop")
    assert show("broken")["eval"]["difference"] > 0.5
    assert 4 in run.checkpoints.complete()
    for name in ("step", "reward", "loss", "kl", "learning_rate"):
        assert column(run, name) == column(unbroken, name)[:22]
    assert list(run.rollouts.read()) == list(unbroken.rollouts.read())[: 22 * 32]


def test_a_finished_run_is_extended_with_a_live_learning_rate(unbroken):
    assert "train.steps=60" in cockpit("resume", "unbroken", status=2).stderr
    assert "cannot change" in cockpit("resume", "unbroken", "seed=1", status=2).stderr
    resume_here(unbroken, "train.steps=32")
    assert column(unbroken, "learning_rate")[30:] == pytest.approx([0.02 * 2 / 32, 0.02 / 32])
    assert json.loads((unbroken.model_folder / "checkpoint.json").read_text())["step"] == 32


@pytest.mark.parametrize("tuning", ["lora", "full"])
def test_continuing_a_run_starts_at_its_policy_and_resumes_exactly(unbroken, tiny, tmp_path, tuning):
    job = write_job(tmp_path, tiny)
    settings = [
        "model=unbroken",
        f"tuning={tuning}",
        "train.steps=4",
        "train.save_every=2",
        "rl.temperature=2",
    ]
    run = train_here(job, "train.learning_rate=0.003", *settings, name="next")
    assert show("next")["eval"]["before"] == show("unbroken")["eval"]["after"]
    expected = {name: column(run, name) for name in ("kl", "loss", "reward")}
    assert expected["kl"][0] == pytest.approx(0, abs=1e-7)
    assert expected["kl"][2] > 1e-5

    cockpit("delete", "unbroken", "--force")
    (run.checkpoints.complete()[4] / "checkpoint.json").unlink()
    resume_here(run)
    assert {name: column(run, name) for name in expected} == expected
