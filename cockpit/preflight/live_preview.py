"""What a job in the form would train on, from a process that stays loaded and runs no code of the user's."""

import json
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from cockpit.config.devices import environment_for
from cockpit.config.job import Job
from cockpit.config.paths import split_function
from cockpit.config.table import Trait, Values, keys_with
from cockpit.config.values import set_value
from cockpit.errors import CockpitError
from cockpit.home import SHIPPED
from cockpit.preflight.check import Plan
from cockpit.preflight.findings import CheckFindings
from cockpit.preflight.handlers import check_worker, preview_form
from cockpit.runs.store import all_runs
from cockpit.runs.summary import summarize
from cockpit.runs.tailored import untailored
from cockpit.workers.protocol import Listener
from cockpit.workers.worker import Worker, WorkerEnded

MOST_ROWS = 5000
_RUNS_SEARCHED = 30


class LivePreview:
    def __init__(self) -> None:
        self._worker: Worker | None = None
        self._lock = threading.Lock()
        self._last: tuple[str, CheckFindings] = "", {}

    def of(self, plan: Plan) -> CheckFindings:
        """Preview a plan, or raise CockpitError if its job cannot work. Threads are answered in turn."""
        request = _request(plan)
        with self._lock:
            if self._last[0] != (key := json.dumps([request, plan.versions])):
                self._last = key, self._ask(*request)
            return self._last[1]

    def close(self) -> None:
        """End the worker, from any thread. The next request starts another."""
        worker, self._worker = self._worker, None
        if worker:
            worker.close()

    def _ask(self, values: Values, with_rows: bool) -> CheckFindings:
        worker = self._worker = self._worker or check_worker(environment_for(None) | {"OMP_NUM_THREADS": "1"})
        try:
            return worker.call(Listener(), preview_form, Job.model_validate(values), with_rows)
        except WorkerEnded as ended:
            raise InterruptedError from ended


def shows_rows(job: Job) -> bool:
    """Return whether rows can be shown. They cannot where the user's code makes them or the prompts."""
    functions = filter(None, (split_function(data.source or "") for data in job.all_data))
    is_ours = all(file.is_relative_to(SHIPPED / "jobs") for file, _ in functions)
    return is_ours and not (job.env or job.agent or job.tools)


def known_pace(job: Job) -> float | None:
    """Return the seconds that a step took in the latest run of a similar job."""

    def likeness(values: Mapping[str, Any]) -> object:
        sizes = values["train"].get("batch_size"), values.get("rl", {}).get("max_new_tokens")
        sources = [data.get("source") for data in values.get("data", [])], values.get("env", {}).get("use")
        return [values.get(key) for key in ("model", "algorithm", "tuning", "preset")], sizes, sources

    for summary in map(summarize, all_runs()[:_RUNS_SEARCHED]):
        with suppress(LookupError, TypeError, CockpitError):
            written = untailored(dict(summary.job), summary.run)
            if summary.state.seconds_per_step and likeness(written) == likeness(job.as_values()):
                return summary.state.seconds_per_step
    return None


def _request(plan: Plan) -> tuple[Values, bool]:
    values = plan.job.as_values()
    values["trust_remote_code"] = False
    for key in keys_with(Job, Trait.SCHEDULING):
        set_value(values, key, None)
    if plan.rows is None or plan.rows > MOST_ROWS:
        for data in values["data"]:
            data |= {"rows": min(data.get("rows", MOST_ROWS), MOST_ROWS), "stream": True}
    return values, shows_rows(plan.job)
