"""The scores of a run's starting model and its rivals, which runs of one model and one data set share."""

import shutil
from contextlib import suppress

from cockpit.files import read_json
from cockpit.runs.folder import Run
from cockpit.runs.store import all_runs

_MOMENTS = ("before", "rivals", "general-before", "text-before", "conditions", "judge")
"""`judge` holds the scoring's digest and vouches for the others, so it is copied last."""


def copy_start_scores(source: Run, target: Run) -> None:
    for moment in _MOMENTS:
        if source.evaluation_file(moment).exists():
            shutil.copyfile(source.evaluation_file(moment), target.evaluation_file(moment))


def take_start_scores(run: Run, conditions: str) -> Run | None:
    """Copy the scores of a run whose start was scored under the same conditions, and return that run."""
    for other in all_runs():
        with suppress(OSError, ValueError):  # A damaged or deleted run has nothing to share.
            if other != run and read_json(other.evaluation_file("conditions")) == conditions:
                for moment in _MOMENTS:
                    read_json(other.evaluation_file(moment))
                copy_start_scores(other, run)
                return other
    return None
