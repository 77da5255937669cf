"""Tuning, forking and remedies, from the Monitor."""

import shlex
import time

from textual.widget import Widget
from textual.worker import get_current_worker

from cockpit.alerts.remedies import RemedyAction, fork_step, remedy_words
from cockpit.config.values import get_value, steered_values
from cockpit.errors import InputError
from cockpit.runs import controls
from cockpit.runs.events import Alert, short_name
from cockpit.runs.folder import Run
from cockpit.runs.inputs import InputsChanged
from cockpit.runs.steering import await_outcome, steer
from cockpit.runs.summary import Summary
from cockpit.ui import run_actions
from cockpit.ui.dialogs import Entry, Fill
from cockpit.ui.pane import DeviceNeeded, OpenRun, showing_errors

_LABELS = {"train.learning_rate": "learning rate", "train.steps": "total steps"}


def tune(pane: Widget, summary: Summary) -> None:
    values = steered_values(summary.job) | {"train.steps": summary.state.total_steps or 0}
    when = "from the next step" if summary.state.status.is_live else "when it is resumed"

    def label(key: str) -> str:
        if not key.startswith("rewards."):
            return _LABELS.get(key) or short_name(key)
        reward = get_value(summary.job, key.removesuffix(".weight"))
        return f"weight of {reward.get('name') or reward['use'].rpartition(':')[2]}"

    def accept(answers: list[str]) -> None:
        typed = dict(zip(values, answers, strict=True))
        if changes := [f"{key}={text}" for key, text in typed.items() if text != str(values[key])]:
            _steer(pane, summary.run, changes)

    entries = [Entry(label(key), str(value)) for key, value in values.items()]
    pane.app.push_screen(Fill(f"Tune {summary.run.name}", entries, f"Changes take effect {when}.", accept))


def fork(pane: Widget, summary: Summary, step: int, changes: str = "") -> None:
    from cockpit.preflight.check import check_and_fork

    agreed = False

    def accept(answers: list[str]) -> None:
        nonlocal agreed
        try:
            at, assignments = int(answers[1]), shlex.split(answers[0])
        except ValueError as error:
            raise InputError("The checkpoint is a whole number, and quotes come in pairs.") from error
        try:
            run = check_and_fork(summary.run, at, assignments, answers[2] or None, False, agreed)
        except InputsChanged as changed:
            agreed = True
            raise InputError(changed.cause, "Press enter again to go on.") from changed
        pane.post_message(DeviceNeeded())
        pane.post_message(OpenRun(run))

    steps = ", ".join(map(str, ["0 (the start)", *summary.run.checkpoints.complete()]))
    entries = [
        Entry("changes", changes, "such as train.learning_rate=1e-5 train.steps=200"),
        Entry("checkpoint", str(step)),
        Entry("name", "", "numbered"),
    ]
    waits = " It waits in the queue if no device is free." if summary.state.status.is_live else ""
    pane.app.push_screen(Fill(f"Fork {summary.run.name}", entries, f"Checkpoints: {steps}.{waits}", accept))


def apply_remedy(pane: Widget, summary: Summary, alert: Alert, way: RemedyAction) -> None:
    if way is RemedyAction.FORK:
        fork(pane, summary, fork_step(summary), " ".join(alert.remedy))
    elif way is RemedyAction.RESUME:
        run_actions.resume(pane, summary, alert.remedy)
    else:
        with showing_errors(pane):
            if way is RemedyAction.SET:
                _steer(pane, summary.run, alert.remedy)
            else:
                controls.send(summary.run, controls.Control(alert.remedy[0]))
                pane.notify(f"Asked to {remedy_words(alert, way)}.", markup=False)


def _steer(pane: Widget, run: Run, assignments: list[str]) -> None:
    since, changes = time.time(), steer(run, assignments)

    def report() -> None:
        worker = get_current_worker()
        with showing_errors(pane):
            pane.notify(await_outcome(run, changes, since, lambda: not worker.is_cancelled), markup=False)

    pane.run_worker(report, group="steering", thread=True)
