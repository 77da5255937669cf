"""Giving the same command again, as a scheduler does when it restarts a job."""

import json
import time

from cockpit.config.job import Job
from cockpit.config.table import validate, without_positions
from cockpit.config.values import flattened, get_value, is_steered
from cockpit.errors import InputError
from cockpit.launch.starting import RESUME_KEYS
from cockpit.runs import heartbeat, lock
from cockpit.runs.folder import Run
from cockpit.runs.tailored import untailored
from cockpit.text import listed

# The machine may be another by now, and steering replaces epochs with steps.
_MAY_DIFFER = ("preset", "description", "train.epochs")
# Their defaults depend on the release, and a run keeps those that it began with.
_KEPT_BY_THE_RUN = ("task_prompt", "train.schedule", "train.replay", "train.early_stop", "train.batch_size")


def changes_to_resume_with(run: Run, written: Job, job: Job) -> list[str]:
    """Return assignments for resuming. Steered keys stay so, but a higher `train.steps` extends the run.

    `job` is the `written` one with its defaults filled in.
    """
    stored, asked = validate(Job, untailored(dict(run.job_values()), run)).as_values(), job.as_values()
    given = written.model_dump(exclude_unset=True)
    left_open = [key for key in _KEPT_BY_THE_RUN if get_value(given, key) is None]
    old, new = flattened(stored), flattened(asked)
    keys = [key for key in old | new if old.get(key) != new.get(key) and key not in _MAY_DIFFER]
    keys = [key for key in keys if not is_steered(key) and key not in left_open]
    if fixed := [key for key in keys if without_positions(key) not in RESUME_KEYS]:
        raise InputError(
            f"{run.name} was started with another {listed(fixed)}.",
            f"Choose another name, or go on as it was with: cockpit resume {run.name}",
        )
    if (job.train.steps or 0) > (run.state().total_steps or 10**9):
        keys.append("train.steps")
    # Only devices can be unset on resuming. For any other key that the job leaves out, the run's value stays.
    values = {key: value for key in keys if (value := get_value(asked, key)) is not None or key == "devices"}
    return [f"{key}={'' if value is None else json.dumps(value)}" for key, value in values.items()]


def outwait_other_host(run: Run) -> None:
    """Wait for the heartbeat to go stale, since until then a run killed on another host looks alive."""
    deadline = time.monotonic() + heartbeat.SECONDS_TO_STALE + 5
    while run.is_alive() and not lock.is_held(run.folder) and time.monotonic() < deadline:
        time.sleep(1)
