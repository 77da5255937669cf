"""For your own scripts. The commands call these too, and nothing here imports torch.

A job is a file, the name of a ready job, or a dict of its keys. Assignments are `KEY=VALUE`, as in the
shell. Results are what the commands print with --json, and failures are `CockpitError`s.
"""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import Any

from cockpit.config.algorithms import learns_from_rewards
from cockpit.config.job import Data, Job
from cockpit.config.jobfile import assigned, find_job, load_job
from cockpit.config.profiles import env_key
from cockpit.config.table import validate
from cockpit.config.values import Values
from cockpit.errors import CockpitError, InputError
from cockpit.home import content
from cockpit.inference.client import Listener, work
from cockpit.preflight.check import check_and_start, checked, plan_job
from cockpit.runs.inputs import check_weights
from cockpit.runs.store import find_run, run_named
from cockpit.runs.summary import summarize

__all__ = [
    "CockpitError",
    "InputError",
    "Listener",
    "check",
    "collect",
    "evaluate",
    "export",
    "predict",
    "rescore",
    "train",
]

Pathname = str | PathLike[str]
JobSource = Pathname | Mapping[str, Any]

_SILENT = Listener()


def check(
    job: JobSource, assignments: Sequence[str] = (), *, quick: bool = False, listener: Listener = _SILENT
) -> dict[str, Any]:
    """Its `problems` are empty if the job can work."""
    from cockpit.preflight.full import preflight
    from cockpit.preflight.signal import can_sample, with_signal

    if not isinstance(job, Mapping):
        find_job(str(job))
    try:
        plan = plan_job(_job(job, assignments), may_download=True)
        found = preflight(plan)
        if quick or not can_sample(plan, found):
            return found
        listener.note("Sampling the starting model, for up to a few minutes. --quick skips this.")
        return with_signal(plan, found)
    except InputError as error:
        return {"problems": [{"key": error.key or "job", "message": str(error)}]}


def train(
    job: JobSource,
    assignments: Sequence[str] = (),
    *,
    name: str | None = None,
    now: bool = False,
    wait: bool = True,
    foreground: bool = False,
) -> dict[str, Any]:
    """The run is detached, so it outlives the script. In the `foreground` it replaces this process."""
    stem = "run" if isinstance(job, Mapping) else Path(job).stem
    run = check_and_start(_job(job, assignments), name, stem, now, foreground)
    while wait and run.state().status.is_live:
        time.sleep(0.25)
    summary = summarize(run)
    if wait and summary.state.error:
        raise CockpitError(f"{run.name} {summary.state.status}: {summary.state.error}")
    return summary.as_json()


def evaluate(
    models: Pathname | Sequence[Pathname],
    assignments: Sequence[str] = (),
    *,
    data: Pathname | Mapping[str, Any] | None = None,
    rewards: Sequence[str | Mapping[str, Any]] = (),
    env: str | Mapping[str, Any] | None = None,
    yes: bool = False,
    listener: Listener = _SILENT,
    **options: Any,
) -> list[dict[str, Any]]:
    """`options` are the command's, such as tasks, samples and length. `keys` has variables by URL."""
    from cockpit.inference.request import EvalRequest

    values: Values = {name: value for name, value in options.items() if value is not None}
    values["models"] = list(map(str, [models] if isinstance(models, str | PathLike) else models))
    values["rewards"] = [
        _table("use", reward) for reward in ([rewards] if isinstance(rewards, str) else rewards)
    ]
    values |= {"data": [_table("source", data)]} if data else {}
    values |= {"env": _table(env_key(env) if isinstance(env, str) else "", env)} if env else {}
    values |= {"to": str(values["to"])} if "to" in values else {}
    request = validate(EvalRequest, assigned(values, assignments))
    request.check(yes)
    return work("eval", request.model_dump(exclude_unset=True) | {"tasks": request.tasks}, listener)


def predict(
    model: str,
    source: Pathname,
    to: Pathname,
    assignments: Sequence[str] = (),
    *,
    column: str | None = None,
    length: int | None = None,
    system: str | None = None,
    yes: bool = False,
    listener: Listener = _SILENT,
) -> dict[str, Any]:
    """Assignments are keys of a [[data]] table, such as columns.prompt=Text."""
    from cockpit.data.writers import check_target
    from cockpit.inference.request import weights_of

    check_target(Path(to), str(source))
    check_weights(weights_of(model), yes)
    keyed = [f"data.{assignment.removeprefix('data.')}" for assignment in assignments]
    data = validate(Data, assigned({"data": [{"source": str(source)}]}, keyed)["data"][0])
    request = {"model": model, "data": data.model_dump(), "to": str(to)}
    return work("predict", request | {"column": column, "length": length, "system": system}, listener)


def rescore(
    run: str,
    assignments: Sequence[str] = (),
    *,
    steps: int | None = None,
    reuse: bool = False,
    listener: Listener = _SILENT,
) -> dict[str, Any]:
    """Of the last `steps`, or all. Assignments change the rewards for this call only."""
    from cockpit.rewards.catalog import check_reward

    found = find_run(run)
    found.require_own_trainer()
    for assignment in (assignment for assignment in assignments if not assignment.startswith("rewards.")):
        raise InputError(f"{assignment} does not change the rewards.", "Try one like rewards.0.weight=2.")
    if not found.job_values().get("rewards"):
        raise InputError(
            f"{run} has no [[rewards]] to apply.", f"To score its model again: cockpit eval {run}"
        )
    job = validate(Job, assigned(found.job_values(), assignments))
    for reward in job.rewards:
        check_reward(reward)
    request = {"folder": str(found.folder), "job": job.as_values(), "steps": steps, "reuse": reuse}
    return work("rescore", request, listener)


def collect(
    source: JobSource,
    to: Pathname,
    assignments: Sequence[str] = (),
    *,
    teacher: str | None = None,
    listener: Listener = _SILENT,
    **options: Any,
) -> dict[str, Any]:
    """Of a job with a `teacher`, or else of a run. `options` are the command's, such as samples and pairs."""
    from cockpit.inference.request import CollectRequest

    run = None if isinstance(source, Mapping) else run_named(str(source))
    values: Values = {name: value for name, value in options.items() if value is not None} | {"to": str(to)}
    if teacher:
        is_run = run and not (Path(str(source)).is_file() or source in content("jobs"))
        job = checked(_job(run.job_values() if run and is_run else source, assignments))
        if teacher == "scripted":
            teacher = f"{Path((job.env and job.env.use) or '', 'teacher.py')}:teach"
            if not Path(teacher.rpartition(":")[0]).is_file():
                raise InputError("This job's environment has no teacher.py.", "Name another --teacher.")
        values |= {"job": job.as_values()} | assigned({"teacher": teacher}, ())
    elif run and not assignments:
        run.require_own_trainer()
        values["run"] = str(run.folder)
    else:
        raise InputError("A job needs a --teacher.", "Only a run's rollouts can be collected as they are.")
    if not learns_from_rewards(settings := run.job_values() if run and not teacher else values["job"]):
        raise InputError("Only grpo and rloo have episodes with rewards to collect.")
    request = validate(CollectRequest, values)
    request.check()
    return work("collect", request.model_dump(), listener) | {"model": settings["model"]}


def export(
    run: str,
    form: str,
    to: Pathname,
    *,
    push: str | None = None,
    public: bool = False,
    yes: bool = False,
    listener: Listener = _SILENT,
) -> list[str]:
    """`form` is adapter, merged or gguf. Returns the lines that tell how it went, which are also notes."""
    from cockpit.export.client import Export
    from cockpit.export.request import ExportRequest, Form

    if form not in tuple(Form):
        raise InputError(f"There is no form {form}.", f"Choose from: {', '.join(Form)}.")
    lines = []
    with closing(Export(ExportRequest(run, Form(form), Path(to), push, public, yes))) as exporting:
        listener.status(f"Exporting {run} on {exporting.device}…", None)
        for kind, text in exporting.events():
            lines += [text] * (kind == "result")
            listener.note(text) if kind == "result" else listener.status(text, None)
    return lines


def _job(job: JobSource, assignments: Sequence[str]) -> Job:
    if isinstance(job, Mapping):
        return validate(Job, assigned(deepcopy(dict(job)), assignments))
    return load_job(str(job), assignments)


def _table(key: str, value: Any) -> Values:
    return deepcopy(dict(value)) if isinstance(value, Mapping) else {key: str(value)}
