"""Telling that a live trainer has stopped making progress."""

import time

from cockpit.runs.events import Alert
from cockpit.runs.folder import Run
from cockpit.runs.state import Phase, State, Status
from cockpit.text import duration

SHORTEST_SECONDS = 60
_SECONDS_WITHOUT_A_PACE = 900
_USUAL_STEPS = 10


def stall_of(run: Run, state: State, place: str = "") -> Alert | None:
    """Return an alert if the state file is old, since a trainer writes it at every sign of progress.

    `place` is where the trainer is stuck, if that is known.
    """
    if state.status not in (Status.STARTING, Status.RUNNING) or not run.state_file.exists():
        return None
    pace, limit = state.seconds_per_step, float(_SECONDS_WITHOUT_A_PACE)
    if pace and state.phase is Phase.TRAINING and not state.activity:
        limit = max(_USUAL_STEPS * pace, SHORTEST_SECONDS)
    since = run.state_file.stat().st_mtime + limit
    if time.time() < since:
        return None
    doing = " ".join(filter(None, [state.phase or state.status, state.activity]))
    where = f", in {place}" if place else ""
    evidence = f"No progress for over {duration(limit)} while {doing}{where}."
    advice = f"If it does not move: cockpit stop {run.name} --force, then resume."
    step = state.step + 1 if state.phase is Phase.TRAINING else state.step
    return Alert("stall", f"{evidence} {advice}", step=step, time=since)
