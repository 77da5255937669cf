"""Whole runs: whether they learn, resume, recover and fit as estimated."""

import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil
import torch

from cockpit.config.devices import GIB
from cockpit.config.job import Job
from cockpit.config.memory import memory_used
from cockpit.config.table import Values, validate
from cockpit.models.precision import total_memory
from cockpit.runs.folder import Run
from cockpit.runs.steering import write_job
from cockpit.runs.weights import start_of
from cockpit.selftest.fixtures import (
    Fixtures,
    Skipped,
    column,
    need,
    need_vllm,
    on_gpu,
    random_model,
    verdict,
)
from cockpit.training.assembly import load_chat
from cockpit.training.model import shape_of

_LOSSES = ("loss", "grad_norm")
_REWARD = "def letters(completions, **others):\n    return [text.count('b') / 4 for text in completions]\n"


def learns(algorithm: str, fixtures: Fixtures, **more: Any) -> str:
    need("bitsandbytes" if more.get("tuning") == "qlora" else None)
    return _learned(fixtures.train(_job(fixtures, algorithm, **more)))


def unsloth(algorithm: str, fixtures: Fixtures) -> str:
    need("unsloth", gpus=1)
    return _learned(fixtures.train_by_command(_job(fixtures, algorithm, backend="unsloth")))


def unsloth_agrees(algorithm: str, fixtures: Fixtures) -> str:
    """Both backends continue one adapter, since each would draw a new one from its own random numbers."""
    need("unsloth", gpus=1)
    start = fixtures.train(_job(fixtures, algorithm, train={"steps": 3}))
    train: Values = {"steps": 1} if algorithm == "grpo" else {"steps": 4, "replay": 0}
    job = _job(fixtures, algorithm, train=train, model=start.name)
    theirs, ours = fixtures.train_by_command(job | {"backend": "unsloth"}), fixtures.train(job)
    if algorithm == "grpo":  # Its loss is near 0 whatever the model, and a few tokens may be drawn otherwise.
        return _same(theirs, ours, ("entropy", "reward", "grad_norm"), "transformers'", tolerance=0.15)
    return _same(theirs, ours, _LOSSES, "transformers'", tolerance=0.05)


def vllm(fixtures: Fixtures) -> str:
    need_vllm()
    job = _job(fixtures, "grpo")
    run = fixtures.train_by_command(job | {"rl": job["rl"] | {"vllm": "colocate"}})
    gap = max(column(run, "sampler_mismatch"))
    return verdict(gap < 0.1, f"{_learned(run)}; log-probabilities are up to {gap:.1e} from the trainer's")


def resume(fixtures: Fixtures) -> str:
    values = _job(fixtures, "sft", train={"steps": 6, "precision": "fp32"})
    unbroken, run = fixtures.train(values), fixtures.train(values | {"train": values["train"] | {"steps": 3}})
    job = validate(Job, run.job_values())
    job.train.steps = 6
    write_job(run, job)
    return _same(fixtures.go_on(run), unbroken, _LOSSES, "an unbroken run's")


def out_of_memory(fixtures: Fixtures) -> str:
    """Check that a run recovers when the activations of its whole batch take more than a limit leaves."""
    model = str(fixtures.saved("wide", random_model(intermediate_size=8192, hidden_size=32)))
    rows = [{"prompt": f"{n} " * 20, "completion": "so"} for n in range(10, 42)]
    train = {"steps": 1, "batch_size": 32, "precision": "fp32", "micro_batch": 32}
    job = fixtures.job("sft", rows, train, model=model)
    roomy = fixtures.train(job | {"train": job["train"] | {"micro_batch": 2}})
    with _memory_limit(400 * 2**20):
        run = fixtures.train(job)
    verdict("memory" in run.state().notes, "memory did not run out")
    return _same(run, roomy, _LOSSES, "those with enough memory")


def memory_estimate(fixtures: Fixtures) -> str:
    """Check the estimate on a real trainer process, whose peak memory and device readings are its own."""
    rows = [{"prompt": f"{n} " * 130, "completion": "so " * 30} for n in range(10, 42)]
    values = fixtures.job("sft", rows, {"steps": 3, "batch_size": 8}, model=str(fixtures.large))
    run = fixtures.train_by_command(values)
    job, last = validate(Job, run.job_values()), run.metrics.last() or {}
    reading = "system/gpu0_memory_gib" if on_gpu() else "system/ram_gib"
    verdict(last.get(reading, 0) > 0, f"the run has no {reading}")
    shape = shape_of(job, load_chat(job, start_of(run), fixtures.large), fixtures.large, longest=485)
    estimate, peak = memory_used(job, shape, on_gpu(), total_memory()) / GIB, last["peak_memory_gib"]
    found = f"the estimate is {estimate:.1f} GiB, the peak {peak:.1f} GiB"
    found += f", the device's reading {last[reading]:.1f} GiB"
    return verdict(peak / 1.25 < estimate < 2 * peak + 1, found)


def several_gpus(fsdp: bool, fixtures: Fixtures) -> str:
    need(gpus=2)
    job = _job(fixtures, "sft", train={"steps": 4, "precision": "fp32"})
    divided = fixtures.train_by_command(job | {"devices": [0, 1], "fsdp": fsdp})
    return _same(divided, fixtures.train(job), _LOSSES, "one GPU's")


def _job(fixtures: Fixtures, algorithm: str, train: Values | None = None, **more: Any) -> Values:
    settings = {"steps": 12, "batch_size": 8, "learning_rate": 0.005}
    answers = {"chosen": "aaa", "rejected": "no"}
    if algorithm in ("grpo", "rloo"):
        (reward := Path("reward.py").absolute()).write_text(_REWARD)
        more |= {
            "rewards": [{"use": f"{reward}:letters"}],
            "rl": {"max_new_tokens": 4, "generations": 32, "compile": False},
        }
        settings, answers = settings | {"batch_size": 64}, {}
    rows = [{"prompt": f"question {n}?"} | answers for n in range(16)]
    return fixtures.job(algorithm, rows, settings | (train or {}), **more)


def _learned(run: Run) -> str:
    name = "reward" if run.job_values().get("rewards") else "loss"
    values = column(run, name)
    first, last = values[0], fmean(values[-3:])
    has_learned = last > first + 0.2 if name == "reward" else last < 0.75 * first
    return verdict(has_learned, f"the {name} went from {first:.2f} to {last:.2f}")


def _same(run: Run, other: Run, metrics: tuple[str, ...], what: str, tolerance: float = 1e-3) -> str:
    found, expected = (torch.tensor([column(one, name) for name in metrics]) for one in (run, other))
    gap = float(((found - expected) / expected).abs().max())
    return verdict(gap < tolerance, f"{' and '.join(metrics)} differ by {gap:.1e} from {what}")


@contextmanager
def _memory_limit(spare: int) -> Iterator[None]:
    if on_gpu():
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + spare) / total_memory())
        try:
            yield
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
        return
    if sys.platform != "linux":
        raise Skipped("only Linux can limit a process's memory")
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + spare, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)


CHECKS: dict[str, Callable[[Fixtures], str]] = {
    # This goes first, while the process is small: on a CPU, a child's peak is at least its parent's size.
    "memory estimate": memory_estimate,
    **{f"{name} learns": partial(learns, name) for name in ("sft", "dpo", "kto", "grpo", "rloo")},
    **{f"{name} tuning learns": partial(learns, "sft", tuning=name) for name in ("full", "qlora")},
    "resume": resume,
    "out of memory": out_of_memory,
    "two GPUs, DDP": partial(several_gpus, False),
    "two GPUs, FSDP": partial(several_gpus, True),
    **{f"Unsloth, {name}": partial(unsloth, name) for name in ("sft", "dpo", "grpo")},
    **{f"Unsloth agrees, {name}": partial(unsloth_agrees, name) for name in ("sft", "grpo")},
    "vLLM": vllm,
}
