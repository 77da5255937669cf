"""Obeying pause and stop outside the training loop, where there is no progress to save first."""

import threading
import time

from cockpit.children import exit_process
from cockpit.errors import Paused
from cockpit.runs import controls
from cockpit.runs.controls import requested_end
from cockpit.runs.state import Phase, Status
from cockpit.training.reporter import Reporter

_NOTHING_TO_LOSE = (None, Phase.DOWNLOADING, Phase.LOADING, Phase.EVALUATING)


def watch_requests(reporter: Reporter) -> None:
    threading.Thread(target=_watch, args=[reporter], daemon=True).start()


def exit_status(status: Status) -> int:
    return int(status not in (Status.FINISHED, Status.STOPPED))


def wait_unless_ended(reporter: Reporter, seconds: float, reason: str) -> None:
    """Sit out an outage. The step cannot finish meanwhile, so a request to end gives it up."""
    activity, deadline = reporter.state.activity, time.monotonic() + seconds
    reporter.log(f"{reason} Trying again in {seconds:g} s.")
    reporter.update(activity="(waiting for the server)")
    while time.monotonic() < deadline:
        if requested_end(controls.pending(reporter.run)):
            raise Paused(f"The environment was down: {reason}")
        time.sleep(0.1)
    reporter.update(activity=activity)


def _watch(reporter: Reporter) -> None:
    while True:
        time.sleep(0.2)
        with reporter.lock:  # so that the phase cannot change between the check and the exit
            idle = reporter.state.status.is_live and reporter.state.phase in _NOTHING_TO_LOSE
            if idle and (status := requested_end(controls.pending(reporter.run))):
                reporter.end(status)
                exit_process(exit_status(status))
