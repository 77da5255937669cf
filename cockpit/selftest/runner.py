"""Running the checks in a child process, and in a new one after a crash. Loads no torch."""

import platform
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

from cockpit.children import Child
from cockpit.config.devices import Gpu, environment_for, visible_gpus
from cockpit.config.fastest import SETTINGS
from cockpit.errors import CockpitError
from cockpit.runs.store import gpus_in_use
from cockpit.text import one_line

RESTART = 75
"""The status with which the process asks for a new one."""

_PROCESS = "cockpit.selftest.process"
_LIBRARIES = "training-cockpit torch transformers trl peft accelerate bitsandbytes unsloth vllm"


@dataclass
class Result:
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
    """Nothing that names the host or the user, so that it can go into a bug report."""
    found = {"device": ", ".join(gpu.name for gpu in gpus) or "CPU", "python": platform.python_version()}
    for name in _LIBRARIES.split():
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def fastest(results: list[Result]) -> dict[str, str]:
    """The backend and the sampler, each of those that no check by their name has failed."""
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


def run_checks(gpus: list[Gpu], only: str) -> Iterator[Result]:
    """Those whose name contains `only`."""
    with tempfile.TemporaryDirectory(prefix="cockpit-selftest-") as folder:
        environment = environment_for(None) | {
            "CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus),
            "COCKPIT_HOME": f"{folder}/home",
            "COCKPIT_WEBHOOK": "",
            "HF_HUB_OFFLINE": "1",
        }
        done, log_file = 0, Path(folder, "log")
        while True:
            running = None
            with closing(
                Child(_PROCESS, folder, only, str(done), environment=environment, log=log_file)
            ) as child:
                for message in child.messages():
                    if not (running := message.get("running")):
                        done += 1
                        message["detail"] = _shareable(message["detail"], folder)
                        yield Result(**message)
                if not (status := child.wait()):
                    return
            last_words = "".join(child.log.lines()[-1:])
            detail = _shareable(f"The process ended with status {status}: {last_words}", folder)
            if running:
                done += 1
                yield Result(running, "failed", detail)
            elif status != RESTART:
                yield Result("loading the libraries", "failed", detail)
                return


def _shareable(detail: str, folder: str) -> str:
    return one_line(detail.replace(folder, "…").replace(f"{Path.home()}/", "~/"), 400)
