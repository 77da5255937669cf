"""Sampling's overhead, and what is gained by not waiting."""

import json
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks import workloads
from benchmarks.terminal import COCKPIT
from benchmarks.training import compared, output, seconds_per_step, trained
from cockpit.runs import controls, store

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
def solved(completions, letter, settled):
    rows = zip(completions, letter, settled)
    return [text.count(wanted) / 8 if fixed is None else fixed for text, wanted, fixed in rows]
"""
_LETTERS_JOB = """
model = "./small"
algorithm = "grpo"
data = [{ source = "rows.jsonl" }]
rewards = [{ use = "reward.py:solved" }]
train = { steps = 600, batch_size = 32, learning_rate = 1e-3, save_every = 600 }
rl = { max_new_tokens = 8 }
eval = { source = "held_out.jsonl", every = 5 }
"""
_GOAL, _SEEDS = 0.8, (1, 2, 3)


def operators():
    script = Path(__file__).with_name("operators.py")
    ours, plain = map(float, output(sys.executable, "-P", script, workloads.MODEL).split())
    yield (
        "Operator calls a token, against `generate`",
        f"{ours:,.0f} against {plain:,.0f}: {ours / plain:.0%}",
    )


def long_episode():
    script = Path(__file__).with_name("long_episode.py")
    many, one = (float(output(sys.executable, "-P", script, turns).split()[-1]) for turns in ("16", "1"))
    yield "16,000 tokens in 16 turns, against one", f"{many:.0f} s against {one:.0f} s: {many / one:.2f}×"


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
    """A random model learns to repeat a letter. Four prompts in five score 0 or 1 whatever the reply."""
    from cockpit.selftest.fixtures import Fixtures, random_model

    Fixtures(Path()).saved("small", random_model())

    def row(number, is_open):
        letter = "ab"[number % 2]
        prompt = f"ticket {number} asks for {letter}" if is_open else f"ticket {number} is closed."
        return json.dumps({"prompt": prompt, "letter": letter, "settled": None if is_open else number % 2})

    Path("rows.jsonl").write_text("\n".join(row(number, number < 40) for number in range(200)))
    Path("held_out.jsonl").write_text("\n".join(row(number, True) for number in range(200, 232)))
    Path("reward.py").write_text(_MOSTLY_SETTLED)
    Path("job.toml").write_text(_LETTERS_JOB)
    on, off = zip(*([_seconds_to_goal(seed, on) for on in ("true", "false")] for seed in _SEEDS), strict=True)
    each = (", ".join(f"{seconds:.1f}" for seconds in times) for times in (on, off))
    yield (
        f"To a held-out reward of {_GOAL}: `rl.resample` on against off, and the ratio of the medians",
        "{} s against {} s: {:.2f}×".format(*each, median(off) / median(on)),
    )


def _seconds_to_goal(seed, resamples):
    """Of sampling and training, without the scoring. Infinite if the run ends first."""
    name = f"resample-{resamples}-{seed}"
    output(
        *COCKPIT, "train", "job.toml", f"seed={seed}", f"rl.resample={resamples}", "--name", name, "--detach"
    )
    run, seconds = store.find_run(name), float("inf")
    while run.is_alive():
        time.sleep(1)
        steps = list(run.metrics.read())
        if reached := next((step["step"] for step in steps if step.get("eval_reward", 0) >= _GOAL), None):
            controls.leave(run, controls.Control.PAUSE)
            seconds = sum(step["step_time"] for step in steps[:reached])
    return seconds
