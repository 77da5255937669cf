"""A run's process until it has its devices, when it becomes the trainer. It is small, as many may wait."""

import os
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path

from cockpit.errors import CockpitError
from cockpit.launch import queue
from cockpit.runs import controls, heartbeat
from cockpit.runs.folder import Run
from cockpit.runs.parent import take_final_weights
from cockpit.runs.signals import defer_signals, pause_on_signals
from cockpit.runs.state import Status


def main() -> None:
    run = Run(Path(sys.argv[1]))
    state = replace(run.written_state(), pid=os.getpid())
    pause_on_signals(run)
    run.write_state(state)
    heartbeat.keep_beating(run.folder)
    try:
        while not (ending := controls.requested_end(controls.pending(run))):
            if take_final_weights(run) and (devices := queue.granted(run)):
                gpus = [device for device in devices if device != queue.CPU]
                run.write_state(replace(state, status=Status.STARTING, gpus=gpus))
                if not gpus and sys.platform == "linux":
                    # Its threads then never push in before the app, but keep a full share of the CPU.
                    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                defer_signals()
                trainer = [sys.executable, "-P", "-u", "-m", "cockpit.training", *sys.argv[1:]]
                os.execve(sys.executable, trainer, os.environ | {"CUDA_VISIBLE_DEVICES": "".join(gpus[:1])})
            time.sleep(1)
        run.write_state(replace(state, status=ending))
    except CockpitError as error:
        run.write_state(replace(state, status=Status.FAILED, cause=error.cause, remedy=error.remedy))
    shutil.rmtree(run.snapshot_folder, ignore_errors=True)  # resuming takes a new one
    sys.exit(run.written_state().status is not Status.STOPPED)


if __name__ == "__main__":
    main()
