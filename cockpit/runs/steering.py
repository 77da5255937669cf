"""Changing a run's settings. They go into its job file, which its trainer reads before each step."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from cockpit.errors import InputError
from cockpit.files import write_atomically
from cockpit.runs.folder import Run
from cockpit.runs.lock import in_turn
from cockpit.runs.state import Status
from cockpit.spec.job import Job
from cockpit.spec.jobfile import as_toml
from cockpit.spec.steering import STEERED, is_steered
from cockpit.spec.table import validate
from cockpit.spec.values import FIELDS, Values, parse_assignment, set_value


def steer(run: Run, assignments: Sequence[str]) -> None:
    def require_steered(key: str) -> None:
        if not is_steered(key):
            raise InputError(
                f"{key} cannot change while a run trains.",
                f"These can: {', '.join(STEERED)}. For others: cockpit fork {run.name} KEY=VALUE",
            )

    run.require_own_trainer()
    with editing(run):
        job, state = changed_job(run.job_values(), assignments, require_steered), run.state()
        if any(assignment.startswith("train.steps=") for assignment in assignments):
            if (job.train.steps or 0) <= state.step:
                raise InputError(
                    f"{run.name} is already at step {state.step}.", "Give more steps, or stop it."
                )
            if state.status.is_live and state.step == state.total_steps:
                raise InputError(f"{run.name} is finishing.", "Once it has, resume it with more steps.")
        if state.status is Status.FINISHED:
            further = f"cockpit resume {run.name} train.steps={2 * state.step} KEY=VALUE"
            raise InputError(f"{run.name} has finished.", f"To go further with other settings: {further}")
        write_job(run, job)


def changed_job(values: Values, assignments: Sequence[str], require_allowed: Callable[[str], None]) -> Job:
    for key, value in map(parse_assignment, assignments):
        if key == "lr":  # as the charts call it
            raise InputError("Unknown key lr.", "Did you mean train.learning_rate?")
        if key not in FIELDS and not key.startswith(("rewards.", "data.")):
            set_value(values, key, value)
            validate(Job, values)  # names the nearest key, if this one is misspelt
        require_allowed(key)
        if value is None and key != "devices":
            raise InputError(f"{key} needs a value.")
        set_value(values, key, value)
    return validate(Job, values)


def write_job(run: Run, job: Job) -> None:
    write_atomically(run.job_file, as_toml(job.as_values()))


def editing(run: Run) -> AbstractContextManager[None]:
    """So that, of two changes made at once, neither is lost."""
    return in_turn(run.folder / ".job.lock")
