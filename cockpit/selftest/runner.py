"""Running the checks in a worker, and in a new one after a crash. This module loads no torch."""

import os
import platform
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Literal

from cockpit.config.devices import Gpu, environment_for, visible_gpus
from cockpit.config.presets import SETTINGS
from cockpit.errors import CockpitError
from cockpit.runs.store import gpus_in_use
from cockpit.text import one_line
from cockpit.workers.protocol import Listener
from cockpit.workers.worker import Worker, WorkerEnded

_LOADING = "loading the libraries"
_LIBRARIES = "training-cockpit torch transformers trl peft accelerate bitsandbytes unsloth vllm"


@dataclass
class CheckResult:
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    seconds: float = 0.0
    tokens_per_second: float | None = None


def free_gpus() -> list[Gpu]:
    gpus, taken = visible_gpus(), gpus_in_use()
    free = [gpu for gpu in gpus if gpu.uuid not in taken and not gpu.is_filled]
    if gpus and not free:
        raise CockpitError(
            "Every GPU is in use.", 'Pause a run, or test the CPU with CUDA_VISIBLE_DEVICES="".'
        )
    return free


def machine(gpus: list[Gpu]) -> dict[str, str]:
    """Describe the machine without naming the host or the user, so that it can go into a bug report."""
    found = {"device": ", ".join(gpu.name for gpu in gpus) or "CPU", "python": platform.python_version()}
    for name in _LIBRARIES.split():
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def fastest(results: list[CheckResult]) -> dict[str, str]:
    """Return the fastest backend and sampler, among those that no failed check names."""
    failed = [result.name for result in results if result.status == "failed"]
    speeds = {result.name: result.tokens_per_second for result in results}
    found = {}
    for kind, choices in SETTINGS.items():
        right = {
            choice: speed
            for choice in choices
            if (speed := speeds.get(f"{kind} speed, {choice}")) and not any(choice in name for name in failed)
        }
        if right:
            found[kind] = max(right, key=right.__getitem__)
    return found


def run_checks(gpus: list[Gpu], only: str, owner: Listener) -> Iterator[CheckResult]:
    """Run the checks whose name contains `only`, and yield their results."""
    with tempfile.TemporaryDirectory(prefix="cockpit-selftest-") as folder:
        environment = environment_for(*gpus) | {
            "COCKPIT_HOME": f"{folder}/home",
            "COCKPIT_WEBHOOK": "",
            "HF_HUB_OFFLINE": "1",
        }
        done, is_over = 0, False
        while not is_over:
            running = [_LOADING]
            listener = Listener(note=running.append, started=owner.started)
            with closing(Worker("selftest", environment, keeps_log=False)) as worker:
                try:
                    for result in worker.parts(listener, _run_from, Path(folder), only, done):
                        if result is None:
                            return
                        done += 1
                        yield replace(result, detail=_shareable(result.detail, folder))
                except CockpitError as error:
                    if isinstance(error, WorkerEnded):
                        ending = f"The process ended with status {error.status}. {error.advice}"
                    else:
                        ending = error.cause
                    yield CheckResult(running[-1], "failed", _shareable(ending, folder))
                    done += 1
                    is_over = running[-1] == _LOADING


def _run_from(listener: Listener, folder: Path, only: str, first: int) -> None:
    """Note each check's name, and send its result as a part. A last part of None says that all have run."""
    from cockpit.imports import free_memory
    from cockpit.selftest import numerics, speed, trained_runs
    from cockpit.selftest.fixtures import Failed, Fixtures, Skipped, Timed

    checks, fixtures = numerics.CHECKS | trained_runs.CHECKS | speed.CHECKS, Fixtures(folder)
    os.chdir(folder)
    for name in [name for name in checks if only.lower() in name.lower()][first:]:
        listener.note(name)
        began, has_crashed = time.monotonic(), False
        try:
            found = checks[name](fixtures)
            details = asdict(found) if isinstance(found, Timed) else {"detail": found}
            result = CheckResult(name, "passed", **details)
        except Skipped as reason:
            result = CheckResult(name, "skipped", str(reason))
        except Failed as failure:
            result = CheckResult(name, "failed", str(failure))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{Path(frame.filename).name}, line {frame.lineno}"
            result = CheckResult(name, "failed", f"{type(error).__name__} in {place}: {error}")
            has_crashed = True
        listener.part(replace(result, seconds=round(time.monotonic() - began, 1)))
        if has_crashed:  # After a CUDA error, nothing more works in this process.
            return
        free_memory()
    listener.part(None)


def _shareable(detail: str, folder: str) -> str:
    return one_line(detail.replace(folder, "…").replace(f"{Path.home()}/", "~/"), 400)
