"""Obeying pause and stop where the training loop cannot: outside it, and while a step waits for others."""

import threading
import time

from cockpit.errors import Paused
from cockpit.runs import controls
from cockpit.runs.controls import requested_end
from cockpit.runs.signals import exit_process
from cockpit.runs.state import Phase, Status
from cockpit.training.run_logger import RunLogger
from cockpit.usercode.processes import ending

_NOTHING_TO_LOSE = (None, Phase.DOWNLOADING, Phase.LOADING, Phase.EVALUATING)


def watch_requests(logger: RunLogger) -> None:
    threading.Thread(target=_watch, args=[logger], daemon=True).start()


def exit_status(status: Status) -> int:
    return int(status not in (Status.FINISHED, Status.STOPPED))


def wait_unless_ended(logger: RunLogger, seconds: float, reason: str) -> None:
    """Sit out an outage. The step cannot finish meanwhile, so a request to end gives it up."""
    activity, deadline = logger.state.activity, time.monotonic() + seconds
    logger.log(f"{reason} Trying again in {seconds:g} s.")
    logger.update(activity="(waiting for the server)")
    while time.monotonic() < deadline:
        if requested_end(controls.pending(logger.run)):
            raise Paused(f"A server was down: {reason}")
        time.sleep(0.1)
    logger.update(activity=activity)


def _watch(logger: RunLogger) -> None:
    while True:
        time.sleep(0.2)
        with logger.lock:  # so that the phase cannot change between the check and the exit
            idle = logger.state.status.is_live and logger.state.phase in _NOTHING_TO_LOSE
            status = requested_end(controls.pending(logger.run))
            if idle and status:
                logger.end(status)
                exit_process(exit_status(status))
            if status:
                ending.request()
