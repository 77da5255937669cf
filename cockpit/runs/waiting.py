"""A run's process until it has its devices, when it becomes the trainer. It is small, as many may wait."""

import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cockpit.errors import CockpitError
from cockpit.runs import controls, queue
from cockpit.runs.folder import Run
from cockpit.runs.state import Status

_NICENESS = 10


def main() -> None:
    run = Run(Path(sys.argv[1]))
    state = replace(run.written_state(), pid=os.getpid())
    signal.signal(signal.SIGTERM, lambda *_: controls.leave(run, controls.Request.PAUSE))
    run.write_state(state)
    try:
        while not (ending := controls.requested_end(controls.pending(run))):
            if devices := queue.granted(run):
                gpus = [device for device in devices if device != queue.CPU]
                run.write_state(replace(state, status=Status.STARTING, gpus=gpus))
                if not gpus:
                    _give_way()
                trainer = [sys.executable, "-P", "-u", "-m", "cockpit.training", *sys.argv[1:]]
                os.execve(sys.executable, trainer, os.environ | {"CUDA_VISIBLE_DEVICES": "".join(gpus[:1])})
            time.sleep(1)
        run.write_state(replace(state, status=ending))
    except CockpitError as error:
        run.write_state(replace(state, status=Status.FAILED, cause=error.cause, remedy=error.remedy))


def _give_way() -> None:
    """A trainer on the CPU fills every core, and keys would lag behind it."""
    os.nice(_NICENESS)
    with suppress(OSError):  # where Linux shares the CPU out by session, only this counts
        Path("/proc/self/autogroup").write_text(str(_NICENESS))


if __name__ == "__main__":
    main()
