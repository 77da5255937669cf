"""Rollouts that run ahead of the update."""

from pathlib import Path
from statistics import fmean

from support.shell import column, wait_for, write_job
from support.trainer import during_steps, resume_here, train_here

from cockpit.runs import controls
from cockpit.runs.steering import steer
from cockpit.training.rl import RlTrainer

# It says when it has been asked, and cannot return until the update of the step before has begun.
OVERLAPPING = """
import pathlib, signal, time

def wanted_letter(completions, trainer_state):
    signal.signal(signal.SIGALRM, print)
    step = trainer_state.global_step + 1
    pathlib.Path(f"asked-{step}").touch()
    while step > 2 and not pathlib.Path(f"updating-{step - 1}").exists():
        time.sleep(0.01)
    return [text.count("a") for text in completions]
"""
GAME = """
class Environment:
    def reset(self, seed, level): return "go"
    def step(self, said): return {"observation": "on", "reward": said.count("a") / 4, "done": False}
"""


def versions(run, step):
    return {turn["version"] for episode in run.rollouts.at(step) for turn in episode["turns"]}


def test_it_learns_and_no_step_is_lost_or_doubled_across_steering_and_a_pause(tiny, tmp_path):
    job, settings = (
        write_job(tmp_path, tiny),
        ["train.steps=14", "train.schedule=constant", "train.learning_rate=0.006"],
    )
    actions = {
        4: lambda run: steer(run, ["rewards.1.weight=0"]),
        7: lambda run: controls.leave(run, controls.Control.PAUSE),
    }
    with during_steps(actions):
        run = train_here(job, *settings, "rl.lag=2", "eval.every=4", status="paused")
    resume_here(run)
    plain = train_here(job, *settings)
    assert column(run, "step") == list(range(1, 15))
    assert [e["subject"] for e in run.rollouts.read()] == [e["subject"] for e in plain.rollouts.read()]
    lags = [step - 1 - version for step in range(1, 15) for version in versions(run, step)]
    assert (min(lags), max(lags), max(column(run, "policy_lag"))) == (0, 2, 2)
    assert (versions(run, 5), versions(run, 8)) == ({4}, {7})  # played again, after steering and resuming
    assert all(e["reward"] == e["rewards"]["wanted_letter"] for e in run.rollouts.at(5))
    assert any(e["reward"] != e["rewards"]["wanted_letter"] for e in run.rollouts.at(4))
    assert fmean(column(run, "reward")[-3:]) > column(run, "reward")[0] + 0.1


def test_a_reward_waits_while_the_step_before_is_trained(tiny, tmp_path, monkeypatch):
    job, usual = write_job(tmp_path, tiny), RlTrainer.update
    Path("rewards.py").write_text(OVERLAPPING)

    def update(trainer, batch):
        step = trainer.state.global_step + 1
        wait_for(lambda: step == 4 or Path(f"asked-{step + 1}").exists(), 20)
        Path(f"updating-{step}").touch()
        return usual(trainer, batch)

    monkeypatch.setattr(RlTrainer, "update", update)
    run = train_here(job, "rl.lag=1", "train.steps=4", "eval.examples=0")
    assert column(run, "policy_lag") == [0, 1, 1, 1]
    assert not Path("asked-5").exists()


def test_a_failure_ahead_costs_no_step_before_it(tiny, tmp_path):
    job = write_job(tmp_path, tiny)
    Path("rewards.py").write_text(
        "def wanted_letter(completions, trainer_state):\n"
        "    return [len(text) / (trainer_state.global_step - 3) for text in completions]"
    )
    run = train_here(job, "rl.lag=2", "eval.examples=0", status="failed")
    assert (run.checkpoints.last_step(), "ZeroDivisionError at rewards.py" in run.state().error) == (3, True)


def test_an_environment_learns_and_its_curriculum_only_moves_on(tiny):
    Path("env.py").write_text(GAME)
    tasks = {name: {"level": name} for name in ("easy", "hard")}
    stages = [{"tasks": ["easy"], "steps": 3}, {"tasks": ["hard"]}]
    env = {"use": str(Path.cwd()), "actions": "text", "max_turns": 2, "concurrency": 40, "system": "play"}
    run = train_here(
        {"model": str(tiny), "algorithm": "grpo", "env": env | {"tasks": tasks, "curriculum": stages}}
        | {
            "train": {"steps": 16, "batch_size": 32, "learning_rate": 0.005},
            "rl": {"lag": 1, "max_new_tokens": 4},
        }
        | {"eval": {"examples": 2, "every": 7}}
    )
    assert column(run, "stage") == [1] * 4 + [2] * 12
    assert all(versions(run, step) <= {step - 2, step - 1} for step in range(1, 17))
    assert fmean(column(run, "reward")[-3:]) > column(run, "reward")[0] + 0.1
