"""The device on which to chat or export, without taking memory that a live run needs."""

from dataclasses import dataclass

from cockpit.config.devices import Gpu, environment_for, visible_gpus
from cockpit.runs import store


@dataclass(frozen=True)
class FreeDevice:
    gpu: Gpu | None
    name: str
    environment: dict[str, str]


def free_device() -> FreeDevice:
    gpus, taken = visible_gpus(), store.gpus_in_use()
    gpu = min(
        (gpu for gpu in gpus if gpu.uuid not in taken and not gpu.is_filled),
        key=lambda gpu: gpu.used,
        default=None,
    )
    environment = environment_for(gpu)
    if gpu is None and store.live_runs():
        environment["OMP_NUM_THREADS"] = "1"  # competing thread pools slow each other many times over
    return FreeDevice(gpu, gpu.name if gpu else "CPU, as every GPU is in use" if gpus else "CPU", environment)
