"""The settings that a run's trainer chose from its rows, and wrote into its job."""

from copy import deepcopy

from cockpit.config.job import Job
from cockpit.config.table import Values, validate
from cockpit.config.values import get_value, set_value
from cockpit.files import read_json, write_json
from cockpit.runs.folder import Run
from cockpit.runs.steering import editing, write_job


def tailored_by(run: Run) -> Values | None:
    """Return the chosen values by key, or None before the trainer has read the rows."""
    return read_json(run.folder / "data" / "tailored.json")


def store_tailored(run: Run, settings: Values) -> None:
    """Record the values, and put each into the run's job unless the user has set it meanwhile."""
    if tailored_by(run) is None:
        write_json(run.folder / "data" / "tailored.json", settings)
    if not (settings and run.job_file.exists()):
        return
    with editing(run):
        job = validate(Job, run.job_values())
        if job != (filled := fill_open_keys(job.model_copy(deep=True), settings)):
            write_job(run, filled)


def fill_open_keys(job: Job, settings: Values) -> Job:
    """Give the job those of the chosen values that it has none of its own for, in place, and return it."""
    if job.task_prompt is True and job.system is None:
        job.task_prompt = settings.get("task_prompt", True)
    if job.has_open_length:
        job.train.epochs = settings.get("train.epochs")
    job.train.batch_size = job.train.batch_size or settings.get("train.batch_size")
    if job.train.replay == "auto":
        job.train.replay = settings.get("train.replay", "auto")
    return job


def untailored(values: Values, run: Run) -> Values:
    """Return a job's values with those that the run chose left open again, as for rows that are read anew."""
    values = deepcopy(values)
    for key, value in (tailored_by(run) or {}).items():
        if get_value(values, key) == value:
            set_value(values, key, None)
    return values
