"""Starting a search in a detached process, and giving one more time."""

import re
import subprocess
import sys
import threading
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from cockpit.config.devices import visible_gpus
from cockpit.config.job import Job
from cockpit.config.jobfile import load_job
from cockpit.config.table import Values, validate
from cockpit.config.values import override
from cockpit.errors import InputError
from cockpit.logs import Log
from cockpit.preflight.check import Plan, plan_job
from cockpit.preflight.full import preflight
from cockpit.preflight.sweep import checked_grid, choices_of
from cockpit.runs import lock, store
from cockpit.runs.digests import Digests
from cockpit.runs.inputs import code_digests, code_files, data_digests
from cockpit.runs.tailored import fill_open_keys
from cockpit.search.folder import Search, SearchRecord, search_named, searches_folder
from cockpit.search.space import require_comparable, usual_axes
from cockpit.workers.protocol import Listener

_SCORES_A_TRIAL = 6
_EPISODES_TO_CHOOSE_BY = 16
_FEWEST_TO_CHOOSE_BY, _MOST_TO_CHOOSE_BY = 8, 200
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def seconds_in(budget: str) -> float:
    text = budget.strip().lower()
    parts = re.findall(r"(\d*\.?\d+)([dhms])", text)
    if text != "0" and not (parts and "".join(map("".join, parts)) == text):
        raise InputError(f"{budget!r} is no length of time.", "Write it like 2h, 90m or 1h30m.")
    return sum(float(amount) * _UNITS[unit] for amount, unit in parts)


def start_search(
    job: str, assignments: Sequence[str], name: str | None, seconds: float, listener: Listener
) -> Search:
    """Check the job, and start a search. An assignment with one value holds for every trial."""
    if not seconds:
        raise InputError("A new search needs some time.", "For example: --budget 2h")
    name = _new_name(name, Path(job).stem)
    given = list(map(choices_of, assignments))
    axes, fixed = [axis for axis in given if axis[1:]], [axis[0] for axis in given if not axis[1:]]
    require_comparable(axes)
    written = load_job(job, fixed)
    if written.hub:
        raise InputError(
            f"The trials would push over each other in {written.hub.repo}.", "Add hub= to leave it out."
        )
    if axes:
        checked_grid(job, given)
    listener.status("checking the job", None)
    values = _for_trials(written)
    plan = plan_job(validate(Job, values), may_download=True)
    found = preflight(plan, listener)
    if problems := found["problems"]:
        raise InputError("\n".join(str(problem["message"]) for problem in problems))
    if not written.env and written.eval.selection is None:
        # The trials are ranked by these rows alone, so they get more than a single run would spare.
        spared = min(found.get("train", 0) // 10, _MOST_TO_CHOOSE_BY)
        found["selection"] = max(found.get("selection", 0), spared if spared >= _FEWEST_TO_CHOOSE_BY else 0)
        override(values, "eval.selection", found["selection"])
    if plan.job.eval.examples == 0 or found.get("selection") == 0:
        cause = "A search needs rows to choose by, beside those of the verdict, and this job holds none out."
        raise InputError(cause, "That takes about 100 rows, or an eval.selection.")
    # It would otherwise depend on whether a trial has epochs of its own, and the split with it.
    override(values, "train.early_stop", plan.job.train.early_stop)
    first = [(len(axis) - 1) // 2 for axis in axes]
    if not axes:
        axes, first = usual_axes(fill_open_keys(plan.job.model_copy(deep=True), found.get("tailored", {})))
    score, inputs = found.get("score", "reward"), inputs_now(plan.job)
    record = SearchRecord(values, axes, first, score, _slots(plan), inputs, str(Path.cwd()))
    search = Search(searches_folder() / name)
    search.folder.mkdir(parents=True, exist_ok=True)
    search.write(record)
    go_on(search, seconds)
    return search


def go_on(search: Search, seconds: float) -> None:
    """Give a search so much time from now, and start its process unless it has one."""
    search.allow(seconds)
    if search.is_alive():
        return
    with lock.hold(search.folder) as descriptor, Log(search.log_file, appends=True) as log:
        record = search.read()
        record.ending = None
        search.write(record)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "cockpit.search", str(search.folder)],
            cwd=record.directory if Path(record.directory).is_dir() else search.folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[descriptor],
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()


def inputs_now(job: Job) -> Digests:
    return data_digests(job) | code_digests(code_files(job))


def _for_trials(written: Job) -> Values:
    """Return the job with scores at the same shares of every trial, and none on the verdict's rows."""
    values = written.model_dump(exclude_unset=True, exclude_none=True)
    override(values, "eval.verdict", False)
    override(values, "eval.every", 1 / _SCORES_A_TRIAL)
    if written.env:
        override(values, "eval.selection", written.eval.selection or _EPISODES_TO_CHOOSE_BY)
    return values


def _slots(plan: Plan) -> int:
    """A job that names its devices keeps to them. Any other can have each GPU of its kind."""
    if not plan.gpus or plan.job.devices or plan.job.rl.vllm:
        return 1
    return sum(gpu.name == plan.gpus[0].name for gpu in visible_gpus())


def _new_name(name: str | None, stem: str) -> str:
    if name is None:
        stem = re.sub(r"[^\w.-]+", "-", stem).strip(".-")[:30] or "job"
        names = (f"{stem}-search{number if number > 1 else ''}" for number in count(1))
        return next(one for one in names if not search_named(one))
    store.check_new_name(f"{name}-1000")
    if search_named(name):
        raise InputError(
            f"A search called {name} already exists.", f"To go on: cockpit sweep {name} --budget 1h"
        )
    return name
