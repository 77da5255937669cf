"""Actions on a run that both the Monitor and the list of runs offer."""

import asyncio
from collections.abc import Sequence
from functools import partial

from textual.widget import Widget

from cockpit.runs import controls
from cockpit.runs.controls import Control
from cockpit.runs.state import Status
from cockpit.runs.summary import Summary
from cockpit.ui.dialogs import Ask, Confirm
from cockpit.ui.pane import DeviceNeeded, OpenRun, showing_errors


def stop(pane: Widget, summary: Summary) -> None:
    """Ask whether to stop the run, or whether to kill it if it has been told to stop already."""
    run, name = summary.run, summary.run.name
    if Control.STOP in summary.requests:
        question = f"{name} is still finishing its step. Kill it? "
        question += "Steps since its last checkpoint will be lost."
        end = partial(controls.kill, run)
    else:
        question = f"Stop {name} after this step? What it has learned is saved and scored."
        end = partial(controls.send, run, Control.STOP)
    if summary.state.status is Status.QUEUED:
        question = f"Take {name} out of the queue? Resuming it queues it again."
    Confirm("Stop", question).open(pane, lambda _: end())


def resume(pane: Widget, summary: Summary, assignments: Sequence[str] = ()) -> None:
    """Resume the run or, if it has finished, ask how far to extend it."""
    from cockpit.launch import starting  # with the job schema, which the first frame does not need
    from cockpit.runs.inputs import InputsChanged, last_checkpoint, require_same_inputs

    run, step = summary.run, summary.state.step

    def start(*more: str) -> None:
        starting.resume(run, [*assignments, *more], agreed=True)
        pane.post_message(DeviceNeeded())
        pane.post_message(OpenRun(run))

    def go_on() -> None:
        if summary.state.status is Status.FINISHED:
            title, hint = f"Train {run.name} further", f"The new total number of steps. It has done {step}."
            pane.app.push_screen(Ask(title, str(2 * step), hint, lambda n: start(f"train.steps={n}")))
        else:
            start()

    async def check() -> None:
        with showing_errors(pane):
            try:  # on a thread, as a large model that was touched is read whole
                await asyncio.to_thread(require_same_inputs, run, last_checkpoint(run))
            except InputsChanged as changed:
                Confirm("Resume", f"{changed.cause} Go on?").open(pane, lambda _: go_on())
            else:
                go_on()

    pane.run_worker(check(), group="resuming", exclusive=True)
