"""The machine's GPUs, read from the driver without loading torch."""

import os
from collections.abc import Collection
from dataclasses import dataclass

import pynvml

from cockpit.errors import InputError

GIB = 2**30


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    memory: int
    used: int

    def __str__(self) -> str:
        return f"{self.name}, {(self.memory - self.used) / GIB:.0f} of {self.memory / GIB:.0f} GiB free"


def visible_gpus() -> list[Gpu]:
    """In the order that `devices` counts them."""
    gpus = _installed_gpus()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return gpus
    chosen = []
    for entry in map(str.strip, visible.split(",")):
        matches = [g for i, g in enumerate(gpus) if entry == str(i) or (entry and g.uuid.startswith(entry))]
        if not matches:
            break  # as CUDA does
        chosen.append(matches[0])
    return chosen


def choose_gpu(devices: list[int] | None, taken: Collection[str]) -> Gpu | None:
    """The GPU asked for, or else the emptiest that no run has taken, or else one to wait for."""
    gpus = visible_gpus()
    if devices:
        if devices[0] >= len(gpus):
            known = f"Choose from 0 to {len(gpus) - 1}." if gpus else "No GPU is visible: leave devices out."
            raise InputError(f"There is no GPU {devices[0]}.", known, key="devices")
        return gpus[devices[0]]
    if not gpus:
        return None
    free = [gpu for gpu in gpus if gpu.uuid not in taken]
    if not free:
        return max(gpus, key=lambda gpu: gpu.memory)
    return max(free, key=lambda gpu: (gpu.memory - gpu.used) // GIB)


def environment_for(gpu: Gpu | None) -> dict[str, str]:
    """The environment of a child process that may use only this device."""
    # By default torch's idle threads spin for long, and one busy core then slows a step many times over.
    return {"GOMP_SPINCOUNT": "10000", **os.environ, "CUDA_VISIBLE_DEVICES": gpu.uuid if gpu else ""}


def _installed_gpus() -> list[Gpu]:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        gpus = []
        for index in range(pynvml.nvmlDeviceGetCount()):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
            name = pynvml.nvmlDeviceGetName(handle)
            gpus.append(Gpu(pynvml.nvmlDeviceGetUUID(handle), name, memory.total, memory.used))
        return gpus
    except pynvml.NVMLError as error:
        raise InputError(f"The GPU driver reports: {error}.", "Check nvidia-smi.", key="devices") from error
    finally:
        pynvml.nvmlShutdown()
