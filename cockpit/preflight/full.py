"""The whole preflight: what a job would train on, for how long, and whether it fits."""

import shutil
from typing import Any

import psutil

from cockpit.config.devices import GIB
from cockpit.config.memory import Shape, change_that_fits, disk_needed, memory_needed
from cockpit.errors import CockpitError, InputError
from cockpit.home import home
from cockpit.preflight.check import Plan
from cockpit.preflight.child import ask
from cockpit.preflight.env_report import probe_apart


def preflight(plan: Plan) -> dict[str, Any]:
    """Runs the job's own data and environment code. `problems` is empty if the job can work."""
    found: dict[str, Any] = {}
    problems = list(plan.problems)
    for key, look in (("env", _environment), ("model", _data_and_model)):
        try:
            found |= {} if problems else look(plan, found)
        except CockpitError as error:
            problems.append(InputError(error.cause, error.remedy, key=getattr(error, "key", "") or key))
        if key == "env" and (problem := found.get("environment", {}).get("problem")):
            problems.append(InputError(problem, key="env.score"))
    if "shape" in found:
        found |= resources(plan, found, problems)
    return found | {"problems": [{"key": problem.key, "message": str(problem)} for problem in problems]}


def resources(plan: Plan, found: dict[str, Any], problems: list[InputError]) -> dict[str, Any]:
    """Adds to `problems` where there is too little."""
    shape = Shape(**found["shape"])
    return {"memory": _memory(plan, shape, problems), "disk": _disk(plan, shape, found, problems)}


def _environment(plan: Plan, _: dict[str, Any]) -> dict[str, Any]:
    return {"environment": probe_apart(plan.job.env, plan.job.rl)} if plan.job.env else {}


def _data_and_model(plan: Plan, found: dict[str, Any]) -> dict[str, Any]:
    request = {"job": plan.job.as_values(), "first_prompt": found.get("environment", {}).get("prompt")}
    [answer] = ask("cockpit.training.preview_process", request)
    return answer


def _memory(plan: Plan, shape: Shape, problems: list[InputError]) -> dict[str, Any]:
    job, on_gpu = plan.job, bool(plan.gpus)
    free = min(
        (g.memory - (0 if plan.waits else g.used) for g in plan.gpus),
        default=psutil.virtual_memory().available // job.per_node,
    )
    total = min((gpu.memory for gpu in plan.gpus), default=psutil.virtual_memory().total)
    needed = memory_needed(job, shape, on_gpu, total)
    change = change_that_fits(job, shape, on_gpu, total, free) if needed > free else None
    if needed > free:
        remedy = (
            f"It would fit with: {' '.join(change)}" if change else "Use a smaller model or train.max_length."
        )
        cause = f"The job needs about {needed / GIB:.1f} GiB of memory, and {free / GIB:.1f} GiB is free."
        problems.append(InputError(cause, remedy, key=change[-1].partition("=")[0] if change else "model"))
    return {
        "device": plan.gpus[0].name if on_gpu else "CPU",
        "needed": needed,
        "free": free,
        "change": change,
    }


def _disk(plan: Plan, shape: Shape, found: dict[str, Any], problems: list[InputError]) -> dict[str, int]:
    needed = disk_needed(plan.job, shape) + (0 if found["is_downloaded"] else 2 * shape.parameters)
    free = shutil.disk_usage(next(folder for folder in (home(), *home().parents) if folder.exists())).free
    if needed > free:
        cause = f"The job needs about {needed / GIB:.1f} GiB of disk, and {free / GIB:.1f} GiB is free."
        problems.append(
            InputError(cause, "Keep fewer checkpoints, or use LoRA.", key="train.keep_checkpoints")
        )
    return {"needed": needed, "free": free}
