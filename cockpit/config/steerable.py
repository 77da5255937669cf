"""The job keys that may change while a run trains."""

from cockpit.config.job import Job
from cockpit.config.table import Steerable, without_positions
from cockpit.config.values import FIELDS, Values, get_value

_PLACES = {
    key: mark.place for key, field in FIELDS.items() for mark in field.metadata if isinstance(mark, Steerable)
}
STEERED = sorted(_PLACES, key=_PLACES.__getitem__)


def is_steered(key: str) -> bool:
    return without_positions(key) in STEERED


def steered_values(values: Values) -> dict[str, float]:
    """Those that this job has."""
    weights = [f"rewards.{index}.weight" for index in range(len(values.get("rewards", [])))]
    found = {key: get_value(values, key) for key in (*STEERED, *weights)}
    return {key: value for key, value in found.items() if value is not None}


def steer_job(job: Job, settings: dict[str, float]) -> None:
    """In place, so that whatever holds a part of the job sees the change."""
    for key, value in settings.items():
        table, *index, name = key.split(".")
        setattr(job.rewards[int(index[0])] if index else getattr(job, table), name, value)
