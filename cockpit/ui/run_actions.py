"""Actions on a run that both the Monitor and the list of runs offer."""

import asyncio
from collections.abc import Sequence

from textual.widget import Widget

from cockpit.runs import controls
from cockpit.runs.controls import Control
from cockpit.runs.state import Status
from cockpit.runs.summary import Summary
from cockpit.ui.dialogs import Ask, Confirm
from cockpit.ui.pane import DeviceNeeded, OpenRun, showing_errors


def request(pane: Widget, summary: Summary, what: Control) -> None:
    with showing_errors(pane):
        controls.send(summary.run, what)


def stop(pane: Widget, summary: Summary) -> None:
    name, again = summary.run.name, Control.STOP in summary.requests

    def answered(yes: bool | None) -> None:
        if yes:
            with showing_errors(pane):
                controls.kill(summary.run) if again else controls.send(summary.run, Control.STOP)

    question = (
        f"{name} is still finishing its step. Kill it? Steps since its last checkpoint will be lost."
        if again
        else f"Stop {name} after this step? What it has learned is saved and scored."
    )
    if summary.state.status is Status.QUEUED:
        question = f"Take {name} out of the queue? Resuming it queues it again."
    pane.app.push_screen(Confirm("Stop", question), answered)


def resume(pane: Widget, summary: Summary, assignments: Sequence[str] = ()) -> None:
    """A finished run is extended instead."""
    from cockpit.launch import starting  # with the job schema, which the first frame does not need
    from cockpit.runs.inputs import InputsChanged, last_checkpoint, require_same_inputs

    run, step = summary.run, summary.state.step

    def start(*more: str) -> None:
        starting.resume(run, [*assignments, *more], agreed=True)
        pane.post_message(DeviceNeeded())
        pane.post_message(OpenRun(run))

    def go_on(yes: bool | None) -> None:
        if yes and summary.state.status is Status.FINISHED:
            hint = f"The new total number of steps. It has done {step}."
            pane.app.push_screen(
                Ask(f"Train {run.name} further", str(2 * step), hint, lambda n: start(f"train.steps={n}"))
            )
        elif yes:
            with showing_errors(pane):
                start()

    async def check() -> None:
        with showing_errors(pane):
            try:  # on a thread, as a large model that was touched is read whole
                await asyncio.to_thread(require_same_inputs, run, last_checkpoint(run))
            except InputsChanged as changed:
                pane.app.push_screen(Confirm("Resume", f"{changed.cause} Go on?"), go_on)
            else:
                go_on(True)

    pane.run_worker(check(), group="resuming", exclusive=True)
