"""Run folders written by hand, for tests of what only reads them."""

import math
import os
from pathlib import Path

from cockpit.evaluation.comparison import compare
from cockpit.files import write_json
from cockpit.runs import store
from cockpit.runs.state import State, Status

HOSTILE = "[/INST] [bold]List[str][/ \x1b[31mred\x1b[0m \x1b]0;title\x07end"
JOB = """model = "org/small-model"
algorithm = "grpo"
tuning = "lora"
seed = 1
train = { batch_size = 2, learning_rate = 1e-5 }
rl = { generations = 2, temperature = 0.9 }
env = { use = "workflow", curriculum = [{ tasks = ["easy"] }, { tasks = ["hard"] }] }
"""


def write_files(texts):
    for name, text in texts.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def episode(step, group, reward, completion):
    turn = {"prompt": "<user>my parcel is late<assistant>", "completion": completion, "clipped": False}
    return {
        "step": step,
        "group": group,
        "subject": "my parcel is late",
        "reward": reward,
        "advantage": reward - 0.5,
        "rewards": {"right": reward, "format": 1.0},
        "turns": [turn],
    }


def stored_run(name, steps=40, worst="I am sorry to hear", task="easy", scored=True, **state):
    run = store.create_run(name, "")
    run.job_file.write_text(JOB)
    store.announce(run)
    os.utime(run.header_file, (0, len(store.all_runs())))
    run.write_state(State(**{"status": Status.FINISHED, "step": steps, "total_steps": 40} | state))
    for step in range(1, steps + 1):
        reward = 0.9 - 0.8 * math.exp(-step / 12) + 0.05 * math.sin(step)
        parts = {
            "rewards/right/mean": reward**2,
            "rewards/format/mean": min(step / 10, 1),
            "stage": 1 + (step > 25),
        }
        run.metrics.append(
            [{"step": step, "reward": reward, "loss": math.cos(step) / step, "kl": step / 200} | parts]
        )
        run.rollouts.append([episode(step, 0, 1.0, "delivery"), episode(step, 0, 0.0, worst)])
    run.log_file.write_text("".join(f"step {step} done\n" for step in range(1, steps + 1)))
    if scored:
        before, after = (
            [
                episode(0, n, min(n % 5 / 10 + lift, 1), worst) | {"task": [task, "hard"][n % 2]}
                for n in range(32)
            ]
            for lift in (0, 0.7)
        )
        write_json(run.evaluation_file("before"), before)
        write_json(run.evaluation_file("after"), after)
        write_json(run.result_file, compare(before, after, {"random actions": before}))
    return run
