"""Recording what a trainer is working from, and how that differs from before."""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path

from cockpit.config.job import Job
from cockpit.files import write_json
from cockpit.runs import events, inputs
from cockpit.runs.digests import combined
from cockpit.runs.inputs import Changes, Inputs
from cockpit.runs.weights import start_of
from cockpit.text import listed
from cockpit.training.run_logger import RunLogger
from cockpit.usercode import imports

_SCORED_BY = ("model", "images", "code")


class InputTracker:
    """Track the digests of a run's code, data, model and images. Make it before any of them is loaded."""

    def __init__(self, logger: RunLogger, job: Job, only_scores: bool) -> None:
        self._logger = logger
        self._job = job
        self._only_scores = only_scores
        self._run = run = logger.run
        self._seen_imports = -1
        self._began = time.time()
        self.imported = {str(file) for file in inputs.code_reach(job).imported}
        last, has_learned = inputs.inputs_of(run), run.checkpoints.last_step() > 0
        known = last if only_scores else inputs.inputs_of(run, inputs.last_checkpoint(run))
        self._inputs = now = Inputs(
            inputs.code_digests(self.imported),
            last.data if only_scores or run.snapshot_folder.exists() else inputs.data_digests(job),
            inputs.model_digests(run, logger.progress),
            {} if has_learned and known.images == {} else inputs.image_digests(run, logger.progress),
            sampled=False,
        )
        self._changes = inputs.changes_since(run, known, _SCORED_BY, job)
        if has_learned:
            inputs.require_comparable(run, self._changes)
        if not known.sampled and "code" not in self._changes:
            now.code = known.code  # It also has the files that were imported late.
        self._old_version = known.version
        state = json.dumps([now.model, now.images, now.code, inputs.code_digests(known.code)], sort_keys=True)
        now.version = self.version = combined([state]) if self._changes else known.version
        if last.sampled:
            self._upgrade(last)
        self._check_start_adapter()

    def current(self) -> Inputs:
        """The rows and the imports are known only once they have been loaded."""
        now = self._inputs
        if now.images is None:
            now.images = {} if self._job.env else inputs.image_digests(self._run, self._logger.progress)
        if self._seen_imports != len(seen := set(imports.seen_files)):
            self._seen_imports = len(seen)
            reach = inputs.code_reach(self._job, seen, [*sys.path, *imports.seen_folders])
            now.code = inputs.code_digests(reach.imported | reach.named) | now.code
        # A reward that runs a model's code may write it to a file first, which is then no input.
        for file in map(Path, now.code.keys() - self.imported):
            if not file.exists() or file.stat().st_ctime > self._began:
                del now.code[str(file)]
        return now

    def record(self) -> None:
        run, step = self._run, self._run.checkpoints.last_step()
        write_json(run.inputs_file, self.current().as_json())
        changes = self._changes if step else Changes()
        self._changes = Changes()
        trains_on = not self._only_scores and step < (self._logger.state.total_steps or step + 1)
        at = step + 1 if trains_on else max([step, *(event["step"] for event in run.events.read(step))])
        for kind, files in changes.items():
            change = {"key": kind, "old": self._old_version, "new": self.version, "files": files}
            events.record(run, at, "change", **change, rescored=not trains_on)
            self._logger.note(
                f"changed {kind}",
                f"{listed(files)} changed after step {step}. Charts show each step as it was scored; "
                "the held-out result uses the new version at both ends.",
            )

    def _upgrade(self, last: Inputs) -> None:
        """0.2.0 kept no record in checkpoints, and none of the model, the images or imported code."""
        run, now = self._run, self.current()
        has_changed = bool(inputs.changes_since(run, last, ["code", "data"]))
        for step in run.checkpoints.complete():
            if "inputs" not in run.checkpoints.marker(step):
                earlier = replace(last, model=now.model, images=now.images) if has_changed else now
                run.checkpoints.amend(step, inputs=earlier.as_json())
        # Any of those may have changed unseen, and 0.2.0 scored otherwise, so the start is scored again.
        # Whole weights, though, began from the base as it was then.
        base, created = Path(start_of(run).base), run.header()["created"]
        is_base_newer = any(
            (base / name).stat().st_mtime > created for name in now.model or () if "/" not in name
        )
        if not (self._job.tuning == "full" and is_base_newer and not now.code):
            run.evaluation_file("judge").unlink(missing_ok=True)

    def _check_start_adapter(self) -> None:
        adapter = start_of(self._run).adapter
        trained_on = inputs.saved_inputs(adapter).model if adapter else None
        now = self._inputs.model or {}
        if any(now.get(name) != digest for name, digest in (trained_on or {}).items() if "/" not in name):
            told = f"The base model has changed since the adapter of {self._job.model} was trained on it."
            self._logger.note("base", told)
