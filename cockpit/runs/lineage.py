"""How a run's weights came about: its own job, and those of the runs that it started from."""

from typing import TypedDict

from cockpit.config.table import Values
from cockpit.config.values import set_value
from cockpit.files import read_json, write_json
from cockpit.runs.digests import Digests
from cockpit.runs.folder import Run
from cockpit.runs.records import Record


class Ancestor(TypedDict):
    name: str
    job: Values
    """The job as it was when the run began."""
    step: int
    """The step of the weights that were taken from the run."""
    changes: list[Record]
    data: Digests
    versions: Record
    revision: str | None


def lineage_of(run: Run, step: int) -> list[Ancestor]:
    """Return the runs that led to a checkpoint, the oldest first and this one last."""
    job = dict(run.job_values())
    changes = [event for event in run.events.read() if event["event"] == "change"]
    # A fork that went on from a checkpoint has its parent's steps, and so began with its parent's settings.
    changes = [event for event in changes if event["step"] and event["key"] != "train.steps"]
    for event in reversed(changes):
        set_value(job, event["key"], event["old"])
    own: Ancestor = {
        "name": run.name,
        "job": job,
        "step": step,
        "changes": [event for event in changes if event["step"] <= step],
        "data": (read_json(run.inputs_file) or {}).get("data", {}),
        "versions": (read_json(run.folder / "versions.json") or [{}])[-1],
        "revision": (read_json(run.folder / "start.json") or {}).get("revision"),
    }
    return [*(read_json(run.lineage_file) or []), own]


def record_lineage(run: Run, parent: Run, step: int) -> None:
    """Give a run a record of its parent, which may be changed or deleted later."""
    write_json(run.lineage_file, lineage_of(parent, step))
