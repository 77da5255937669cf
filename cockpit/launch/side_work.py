"""Workers for chat, export and the like, which must not take memory that a live run needs."""

from collections.abc import Sequence
from pathlib import Path

from cockpit.config.devices import environment_for, visible_gpus
from cockpit.errors import Situation
from cockpit.runs import store
from cockpit.workers.worker import OUTSIDE_A_RUN, Worker


class SideWorker(Worker):
    """A worker on a GPU that no run holds, or else on the CPU. A large model may take several."""

    def __init__(
        self, name: str, situation: Situation = OUTSIDE_A_RUN, leftovers: Sequence[Path] = ()
    ) -> None:
        gpus, taken = visible_gpus(), store.gpus_in_use()
        free = [gpu for gpu in gpus if gpu.uuid not in taken and not gpu.is_filled]
        free.sort(key=lambda gpu: gpu.used)
        self.gpu = next(iter(free), None)
        self.is_crowded_out = bool(gpus) and self.gpu is None
        self.device = "CPU, as every GPU is in use" if self.is_crowded_out else "CPU"
        if self.gpu:
            self.device = self.gpu.name
        environment = environment_for(*(gpu for gpu in free if gpu.name == free[0].name))
        if self.gpu is None and store.live_runs():
            environment["OMP_NUM_THREADS"] = "1"  # Competing thread pools slow each other many times over.
        super().__init__(name, environment, situation, leftovers=leftovers)
