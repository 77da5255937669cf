"""Held-out results that a later one has replaced, after more training or `cockpit eval`."""

from cockpit.files import read_json
from cockpit.runs.checkpoints import step_of
from cockpit.runs.folder import Run
from cockpit.runs.records import Record
from cockpit.runs.stored_result import FinalResult, RunResult


def keep_result(run: Run) -> None:
    """Keep a result that is about to be replaced. One with both ends is always of the run's model."""
    result, step = read_json(run.result_file), run.final_step()
    if result and result["after"] is not None:
        record = {"step": step, "time": run.result_file.stat().st_mtime, "eval": result}
        if [earlier["eval"] for earlier in run.results.at(step)][-1:] != [result]:
            run.results.append([record])


def keep_final_checkpoint(run: Run) -> None:
    """Protect the final model's checkpoint from pruning, before a run that has ended trains further."""
    if (step := step_of(run.model_folder)) in run.checkpoints.complete():
        run.checkpoints.amend(step, requested=True)


def earlier_results(run: Run, current: RunResult | None) -> list[Record]:
    """Return the replaced results, oldest first. Each has its `step`, `time` and `eval`."""
    records = list(run.results.read())
    if records and records[-1]["eval"] == current and records[-1]["step"] == run.final_step():
        records.pop()
    return records


def result_at(run: Run, step: int) -> FinalResult | None:
    current: RunResult | None = read_json(run.result_file)
    if current and current["after"] is not None and step == run.final_step():
        return current
    return next((record["eval"] for record in reversed(run.results.at(step))), None)
