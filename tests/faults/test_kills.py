"""SIGKILL at seeded random moments. By default a few; `make faults` makes 100."""

import json
import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from support.shell import cockpit, column, wait_for, write_job
from support.tiny import build_tiny_model
from support.trainer import train_here

from cockpit.files import read_json
from cockpit.launch import starting
from cockpit.runs import store

COMMANDS = ["open", "close", "refund", "hire", "invite", "report", "assign"]
KILLS_PER_RUN = 9
STEPS = 40


def sft(tiny):
    rows = (json.dumps({"prompt": f"case {n}", "completion": "abc"[n % 3] * (1 + n % 4)}) for n in range(60))
    Path("rows.jsonl").write_text("\n".join(rows))
    return "sft", f"model={tiny}", "data.source=rows.jsonl", "train.learning_rate=0.005", "tuning=full"


def grpo(tiny):
    """An epoch is under six steps."""
    return write_job(Path.cwd(), tiny), "train.learning_rate=0.003"


def grpo_on_an_adapter(tiny):
    train_here(*grpo(tiny), "train.steps=3", name="earlier")
    return *grpo(tiny), "model=earlier"


def workflow(tiny):
    """Each command is one token, so that a random model finds some reward."""
    model = build_tiny_model(Path("commander").absolute(), words=COMMANDS)
    sizes = "train.batch_size=32", "rl.max_new_tokens=1", "eval.examples=2"
    return "workflow", f"model={model}", "train.learning_rate=0.01", *sizes


SCENARIOS = [grpo_on_an_adapter, sft, grpo, workflow]


def kill(run, moment, chance, steps_on):
    """Returns what the run was doing, or None if it had ended first."""
    target = run.checkpoints.last_step() + chance.randint(1, steps_on)
    pid = wait_for(lambda: run.state().pid)
    if moment == "starting":
        time.sleep(chance.uniform(0, 10))
    else:
        wait_for(lambda: run.state().step >= min(target, STEPS) or not run.is_alive())
        while moment == "saving" and run.is_alive() and not run.checkpoints.drafts.exists():
            time.sleep(0.0005)
        time.sleep(chance.uniform(0, 0.01 if moment == "saving" else 0.15))
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not run.is_alive())
    state = run.written_state()
    return (state.phase or "loading") if state.status.is_live else None


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(scenario, tiny, request, capsys):
    total = request.config.getoption("--kills")
    wanted = total // len(SCENARIOS) if total else 2 * (scenario is SCENARIOS[0])
    if not wanted:
        pytest.skip("only in the long form")
    job = [*scenario(tiny), f"train.steps={STEPS}", "train.save_every=3", "train.keep_checkpoints=1"]
    job.append("eval.general=true")
    unbroken, chance, phases, runs = (
        train_here(*job, name="unbroken"),
        random.Random(scenario.__name__),
        Counter(),
        0,
    )
    assert len(set(column(unbroken, "loss"))) > STEPS / 2, "the losses must tell runs apart"

    while (left := wanted - phases.total()) > 0:
        run, runs = store.find_run(cockpit("train", *job, "--detach").stdout.strip()), runs + 1
        for _ in range(count := min(left, KILLS_PER_RUN)):
            moment = ["saving", "training", "saving", "training", "starting"][phases.total() % 5]
            if not (phase := kill(run, moment, chance, 2 * STEPS // count - 1 if total else 15)):
                break
            phases[str(phase)] += 1
            assert run.state().status == "interrupted"
            saved = run.checkpoints.last_step()
            assert run.written_state().step - saved <= 3
            starting.resume(run)
            assert run.state().step == saved
        wait_for(lambda run=run: not run.is_alive())

        assert run.state().status == "finished", run.state().error
        assert column(run, "step") == list(range(1, STEPS + 1))
        assert column(run, "loss") == column(unbroken, "loss")
        assert list(run.rollouts.read()) == list(unbroken.rollouts.read())
        assert read_json(run.result_file) == read_json(unbroken.result_file)
        [weights] = (file.name for file in unbroken.model_folder.glob("*.safetensors"))
        assert (run.model_folder / weights).read_bytes() == (unbroken.model_folder / weights).read_bytes()
    with capsys.disabled():
        print(f"\n{scenario.__name__}: {phases.total()} kills in {runs} runs, while {dict(phases)}")
