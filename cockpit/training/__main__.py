"""A run's process, once it has devices: `python -m cockpit.training RUN_FOLDER LOCK_DESCRIPTOR [STATUS]`."""

import os
import sys
from pathlib import Path

from cockpit.config.job import Job
from cockpit.config.table import validate
from cockpit.runs import heartbeat
from cockpit.runs.folder import Run
from cockpit.runs.signals import exit_process, pause_on_signals
from cockpit.runs.state import Status
from cockpit.training.process import run_to_its_end
from cockpit.training.requests import exit_status
from cockpit.training.run_logger import RunLogger
from cockpit.training.torchrun import supervise


def main() -> None:
    # A process that a reward forks must not keep the run looking alive.
    lock = os.fdopen(int(sys.argv[2]), "ab")
    os.set_inheritable(lock.fileno(), False)
    os.register_at_fork(after_in_child=lock.close)
    run, arguments = Run(Path(sys.argv[1])), sys.argv[3:]
    heartbeat.keep_beating(run.folder)
    pause_on_signals(run)
    job = validate(Job, run.job_values(), run.job_file)
    if job.world_size == 1:
        run_to_its_end(run, arguments, os.getpid())
    if failure := supervise(run, job, arguments):
        crash = run.crash()
        RunLogger(run).end(Status.FAILED, crash.cause if crash else failure, "Resume the run.")
    exit_process(exit_status(run.written_state().status))


if __name__ == "__main__":
    main()
