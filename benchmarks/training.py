"""Seconds a step, beside plain TRL and beside cockpit's own plain path."""

import json
import os
import subprocess
import sys
import time
from itertools import islice, pairwise
from pathlib import Path
from statistics import fmean

from benchmarks import workloads
from benchmarks.terminal import COCKPIT, terminal


def yardstick():
    workloads.write(workloads.yardstick, Path(), steps=3)
    ours = trained("job.toml", "train.steps=6")
    with terminal(*COCKPIT, "train", "job.toml", "train.steps=6", "--name", "watched") as following:
        following.wait(lambda screen: "watched" in screen)
    with terminal(*COCKPIT):
        subprocess.run([*COCKPIT, "logs", "watched", "--follow"], capture_output=True, check=True)
    yield from _against_peers("The yardstick", ours)
    yield "The yardstick with the app attached, against without", compared(_figures_of("watched"), ours)


def workflow():
    settings = ["train.steps=3", "eval.examples=0"]
    plain = trained("workflow", *settings, "train.share_prefixes=false")
    yield "`workflow` against the plain path", compared(trained("workflow", *settings), plain)


def sft():
    workloads.write(workloads.sft, Path(), steps=7)
    yield from _against_peers("SFT", trained("job.toml"))


def shared_sft():
    workloads.write(workloads.shared_sft, Path(), steps=4)
    yield from _against_peers("SFT with a shared system prompt", trained("job.toml"))


def shared_dpo():
    workloads.write(workloads.shared_dpo, Path(), steps=3)
    yield from _against_peers("DPO with a shared system prompt", trained("job.toml"))


def logits():
    for vocabulary in (152_000, 256):
        peak = output(sys.executable, "-P", Path(__file__).with_name("logits.py"), str(vocabulary))
        yield f"Peak memory for 8,192 tokens, with a vocabulary of {vocabulary:,}", f"{float(peak):.2f} GB"


def large_file():
    """With only two rows held out, since scoring them takes as long for any file."""
    workloads.write(workloads.million_chats, Path(), steps=1)
    with Path("rows.jsonl").open() as rows, Path("tenth.jsonl").open("w") as tenth:
        tenth.writelines(islice(rows, 100_000))
    for label, source in (("100,000", "tenth.jsonl"), ("1,000,000", "rows.jsonl")):
        began = time.time()
        figures = trained("job.toml", f"data.source={source}", "eval.examples=2", "eval.samples=0")
        yield (
            f"{label} chats, to the end of step 1",
            f"{figures['ends'][0] - began:.0f} s, {figures['peak_gib']:.2f} GiB",
        )


def long_completions():
    workloads.write(workloads.long_completions, Path(), steps=3)
    yield from _against_peers("GRPO, short prompts and long completions", trained("job.toml"))


def trained(*arguments):
    return _figures_of(output(*COCKPIT, "train", *arguments).split()[0])


def _figures_of(run):
    steps = [json.loads(line) for line in output(*COCKPIT, "metrics", run).splitlines()]
    return {"ends": [step["time"] for step in steps], "peak_gib": steps[-1]["peak_memory_gib"]}


def _against_peers(label, ours):
    """`UNSLOTH_PYTHON` names a Python that has Unsloth, which needs an older TRL and a GPU."""
    for peer, python in (("plain TRL", sys.executable), ("Unsloth", os.environ.get("UNSLOTH_PYTHON"))):
        if python:
            printed = output(python, "-P", Path(__file__).with_name("plain_trl.py"), peer)
            yield f"{label}, against {peer}", compared(ours, json.loads(printed.splitlines()[-1]))


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def seconds_per_step(figures):
    """From the end of the first step, so without loading and warming up."""
    return fmean(b - a for a, b in pairwise(figures["ends"]))


def compared(ours, other):
    mine, theirs = seconds_per_step(ours), seconds_per_step(other)
    return (
        f"{mine:.3g} s against {theirs:.3g} s a step: {theirs / mine:.2f}×; "
        f"{ours['peak_gib']:.1f} GiB against {other['peak_gib']:.1f} GiB"
    )
