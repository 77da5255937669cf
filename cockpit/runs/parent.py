"""A run that starts from another which is still at work waits for that one's final weights."""

from contextlib import suppress
from pathlib import Path

from cockpit.errors import CockpitError
from cockpit.files import read_json, write_json
from cockpit.runs import store
from cockpit.runs.folder import Run
from cockpit.runs.state import Status
from cockpit.runs.weights import Weights, find_weights, pin_start, start_of


def live_parent(model: str) -> Run | None:
    """Return the live run that `model` names. A numbered checkpoint will not change, so it gives None."""
    name, _, checkpoint = model.partition("@")
    run = store.run_named(name) or Run(Path(name))
    is_ours = run.folder.parent == store.runs_folder() and run.header_file.is_file()
    return run if is_ours and checkpoint in ("", "best") and run.is_alive() and not run.is_script() else None


def weights_to_check(model: str) -> Weights:
    """Return the weights to check a job against.

    Until a parent has a checkpoint, its own start stands in, as that has the same shape and tokenizer.
    """
    parent = live_parent(model)
    if parent is None or parent.checkpoints.last_step():
        return find_weights(str(parent.folder) if parent else model)
    return weights_to_check(parent.job_values()["model"]) if awaited(parent) else start_of(parent)


def await_parent(run: Run, parent: Run, model: str) -> None:
    _, at, checkpoint = model.partition("@")
    details = {"name": parent.name, "created": parent.header()["created"], "suffix": at + checkpoint}
    write_json(run.parent_file, details)


def awaited(run: Run) -> str | None:
    """Return the name of the parent whose weights the run does not have yet."""
    return (read_json(run.parent_file) or {}).get("name")


def must_wait(run: Run) -> bool:
    """Return whether the run's parent has yet to end. A paused parent is waited for too."""
    with suppress(CockpitError):  # The run's own process reports a damaged parent.
        if awaited(run) and (parent := _parent_of(run)):
            status = parent.state().status
            return status.is_live or status is Status.PAUSED
    return False


def take_final_weights(run: Run) -> bool:
    """Take the parent's final weights if it has ended, and return whether the run now has its start."""
    if not (name := awaited(run)):
        return True
    if must_wait(run):
        return False
    if (parent := _parent_of(run)) is None:
        raise CockpitError(f"{name} was deleted before {run.name} could start from it.", "Start a new run.")
    status = parent.state().status
    if status not in (Status.FINISHED, Status.STOPPED) or not parent.checkpoints.last_step():
        raise CockpitError(
            f"{parent.name} ended as {status}, with no final weights for {run.name} to start from.",
            f"Resume {parent.name} and then {run.name}, or start a new run with model={parent.name}@STEP.",
        )
    pin_start(run, find_weights(parent.name + read_json(run.parent_file)["suffix"]))
    run.parent_file.unlink()
    return True


def _parent_of(run: Run) -> Run | None:
    """Find the parent by when it was created, since it may have been renamed while paused."""
    wanted = read_json(run.parent_file) or {}

    def is_it(other: Run | None) -> bool:
        with suppress(CockpitError):
            return other is not None and other.header()["created"] == wanted.get("created")
        return False

    named = store.run_named(wanted.get("name", ""))
    return named if is_it(named) else next(filter(is_it, store.all_runs()), None)
