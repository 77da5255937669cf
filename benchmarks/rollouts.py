"""Sampling's overhead, and what is gained by not waiting."""

import json
import runpy
import shutil
import sys
import time
from pathlib import Path
from statistics import fmean

import cockpit
from benchmarks import workloads
from benchmarks.terminal import COCKPIT
from benchmarks.training import compared, output, seconds_per_step, trained
from cockpit.runs import store

_DEMO = Path(cockpit.__file__).parent.parent / "jobs" / "demo"
_WAITING_ENVIRONMENT = """
import time

class Environment:
    def reset(self, seed):
        return f"Name a number above {seed % 100}."

    def step(self, action):
        time.sleep(0.5)
        return {"reward": len(action), "done": True}
"""
_ENVIRONMENT_JOB = f"""
model = "{workloads.MODEL}"
algorithm = "grpo"
env = {{ use = "./", actions = "text", system = "Answer." }}
train = {{ steps = 4, batch_size = 64 }}
rl = {{ max_new_tokens = 2 }}
eval = {{ examples = 0 }}
"""
_MOSTLY_SETTLED = """
from rewards import right_queue

def solved(completions, queue, settled):
    return [own if fixed is None else fixed for own, fixed in zip(right_queue(completions, queue), settled)]
"""
_TICKETS_JOB = f"""
model = "{workloads.MODEL}"
algorithm = "grpo"
system = "Answer with one word."
data = [{{ source = "rows.jsonl" }}]
rewards = [{{ use = "reward.py:solved" }}]
train = {{ steps = 400, batch_size = 128, learning_rate = 2e-4, save_every = 400 }}
rl = {{ generations = 32, max_new_tokens = 2, temperature = 1.2, beta = 0.1 }}
eval = {{ source = "held_out.jsonl", every = 4 }}
"""
_GOAL, _SEEDS = 0.8, (1, 2, 3)


def operators():
    script = Path(__file__).with_name("operators.py")
    ours, plain = map(float, output(sys.executable, "-P", script, workloads.MODEL).split())
    yield (
        "Operator calls a token, against `generate`",
        f"{ours:,.0f} against {plain:,.0f}: {ours / plain:.0%}",
    )


def waiting_episodes():
    Path("env.py").write_text(_WAITING_ENVIRONMENT)
    Path("job.toml").write_text(_ENVIRONMENT_JOB)
    yield "A step of 64 episodes that each wait 0.5 s", f"{seconds_per_step(trained('job.toml')):.1f} s"


def lag():
    """The reward waits as long as a step takes without it. The last step has nothing to overlap with."""
    workloads.write(workloads.long_completions, Path(), steps=9)
    wait = seconds_per_step(trained("job.toml", "rl.max_new_tokens=12", "train.steps=4"))
    waiting = workloads.REWARD.replace("    return", f"    time.sleep({wait})\n    return")
    Path("reward.py").write_text(f"import time\n{waiting}")
    lagging, plain = (trained("job.toml", "rl.max_new_tokens=12", f"rl.lag={steps}") for steps in (1, 0))
    lagging["ends"].pop()
    yield f"`rl.lag=1` against 0, with a reward that waits {wait:.1f} s", compared(lagging, plain)


def resample():
    """The demo's tickets, among four times as many that are always or never solved, whatever the reply."""
    tickets = runpy.run_path(str(_DEMO / "tickets.py"))
    live, held_out = (
        [row | {"settled": None} for row in tickets[name]()] for name in ("training", "held_out")
    )
    live = live[:: len(tickets["OPENINGS"])]
    settled = [
        row | {"prompt": f"Ticket {n}: {row['prompt']}", "settled": float(n % 2)}
        for n, row in enumerate(live * 4)
    ]
    for name, rows in (("rows.jsonl", live + settled), ("held_out.jsonl", held_out)):
        Path(name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    shutil.copy(_DEMO / "rewards.py", "rewards.py")
    Path("reward.py").write_text(_MOSTLY_SETTLED)
    Path("job.toml").write_text(_TICKETS_JOB)
    on, off = zip(*([_seconds_to_goal(seed, on) for on in ("true", "false")] for seed in _SEEDS), strict=True)
    each = (", ".join(f"{seconds:.0f}" for seconds in times) for times in (on, off))
    yield (
        f"To a held-out reward of {_GOAL}: `rl.resample` on against off",
        "{} s against {} s: {:.2f}×".format(*each, fmean(off) / fmean(on)),
    )


def _seconds_to_goal(seed, resamples):
    """Of sampling and training, without the scoring. Infinite if the run ends first."""
    name = f"resample-{resamples}-{seed}"
    output(
        *COCKPIT, "train", "job.toml", f"seed={seed}", f"rl.resample={resamples}", "--name", name, "--detach"
    )
    run = store.find_run(name)
    while run.is_alive():
        time.sleep(1)
        steps = list(run.metrics.read())
        if reached := next((step["step"] for step in steps if step.get("eval_reward", 0) >= _GOAL), None):
            output(*COCKPIT, "pause", name)
            return sum(step["step_time"] for step in steps[:reached])
    return float("inf")
