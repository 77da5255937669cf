"""The whole preflight: what a job would train on, for how long, and whether it fits."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager

import psutil

from cockpit.config.devices import GIB
from cockpit.config.memory import Shape, change_that_fits, disk_needed, memory_needed, memory_used
from cockpit.config.values import parse_assignment
from cockpit.errors import CockpitError, Fix, InputError, as_input_error
from cockpit.home import home
from cockpit.preflight.check import Plan
from cockpit.preflight.findings import CheckFindings, Space
from cockpit.preflight.handlers import check_worker, preview_job
from cockpit.workers.protocol import Listener


def preflight(plan: Plan, listener: Listener) -> CheckFindings:
    """Run the job's own data and environment code. The `problems` are empty if the job can work."""
    job, problems, found = plan.job, list(plan.problems), CheckFindings()
    if job.env and not problems:
        from cockpit.preflight.env_probe import probe

        with _blaming("env", problems), closing(check_worker()) as worker:
            found["environment"] = worker.call(listener, probe, job.env, job.rl)
            if problem := found["environment"]["problem"]:
                problems.append(InputError(problem, key="env.score"))
    if not problems:
        with _blaming("model", problems), closing(check_worker()) as worker:
            found |= worker.call(listener, preview_job, job, found.get("environment", {}).get("prompt"))
            found |= resources(plan, found, problems)
    return found | {"problems": [{"key": problem.key, "message": str(problem)} for problem in problems]}


def resources(plan: Plan, found: CheckFindings, problems: list[InputError]) -> CheckFindings:
    """Return the memory and disk that the job needs, and add to `problems` where there is too little."""
    shape = Shape(**found["shape"])
    return {"memory": _memory(plan, shape, problems), "disk": _disk(plan, shape, found, problems)}


@contextmanager
def _blaming(key: str, problems: list[InputError]) -> Iterator[None]:
    try:
        yield
    except CockpitError as error:
        problems.append(as_input_error(error, key))


def _memory(plan: Plan, shape: Shape, problems: list[InputError]) -> Space:
    job, on_gpu = plan.job, bool(plan.gpus)
    free = min(
        (g.memory - (0 if plan.waits else g.used) for g in plan.gpus),
        default=psutil.virtual_memory().available // job.per_node,
    )
    total = min((gpu.memory for gpu in plan.gpus), default=psutil.virtual_memory().total)
    needed = memory_needed(job, shape, on_gpu, total)
    change = None
    if needed > free:
        cause = f"The job needs about {needed / GIB:.1f} GiB of memory, and {free / GIB:.1f} GiB is free."
        if change := change_that_fits(job, shape, on_gpu, total, free):
            advice = f"It would fit with: {' '.join(change)}"
            fix = Fix("use that", dict(map(parse_assignment, change)))
            problems.append(InputError(cause, advice, key=change[-1].partition("=")[0], fix=fix))
        else:
            problems.append(InputError(cause, "Use a smaller model or train.max_length.", key="model"))
    device = plan.gpus[0].name if on_gpu else "CPU"
    needed = max(needed, min(memory_used(job, shape, on_gpu, total), free))
    return {"device": device, "needed": needed, "free": free, "change": change}


def _disk(plan: Plan, shape: Shape, found: CheckFindings, problems: list[InputError]) -> Space:
    needed = disk_needed(plan.job, shape) + (0 if found["is_downloaded"] else 2 * shape.parameters)
    free = shutil.disk_usage(next(folder for folder in (home(), *home().parents) if folder.exists())).free
    if needed > free:
        cause = f"The job needs about {needed / GIB:.1f} GiB of disk, and {free / GIB:.1f} GiB is free."
        remedy = "Keep fewer checkpoints, or use LoRA."
        problems.append(InputError(cause, remedy, key="train.keep_checkpoints"))
    return {"needed": needed, "free": free}
