"""Checking the form's job on threads: first what is quick, and then the live preview."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from textual import work
from textual.message import Message
from textual.widget import Widget
from textual.worker import get_current_worker

from cockpit.config.job import Job
from cockpit.config.table import Values, problems_in
from cockpit.errors import CockpitError, InputError, as_input_error
from cockpit.preflight.check import plan_job
from cockpit.preflight.full import resources
from cockpit.preflight.live_preview import LivePreview, known_pace
from cockpit.runs.store import check_new_name
from cockpit.ui.launch.preview import Outlook

_WHILE_TYPING, _BEFORE_THE_PREVIEW = 0.08, 0.5


@dataclass
class Checked(Message):
    values: Values
    outlook: Outlook


class Checker(Widget):
    DEFAULT_CSS = "Checker { display: none; }"

    def __init__(self) -> None:
        super().__init__()
        self.preview = LivePreview()

    def rest(self) -> None:
        """Stop checking, and free the preview's memory."""
        self.workers.cancel_node(self)
        self.preview.close()

    def on_unmount(self) -> None:
        self.rest()

    @work(thread=True, exclusive=True)
    def check(self, values: Values, name: str | None, is_final: bool) -> None:
        """Until `is_final`, a model's name is being typed, and the Hub is not asked for it."""
        is_dropped: Callable[[float], bool] = get_current_worker().cancelled_event.wait
        if is_dropped(_WHILE_TYPING):
            return
        self.post_message(Checked(values, outlook := first_look(values, name)))
        if outlook.problems or not outlook.plan or not is_final or is_dropped(_BEFORE_THE_PREVIEW):
            return
        try:
            found = self.preview.of(outlook.plan)
            outlook = first_look(values, name)  # the model's files, and so its defaults, are known by now
            assert outlook.plan
            found = found | resources(outlook.plan, found, outlook.problems)
            outlook = replace(outlook, found=found, pace=known_pace(outlook.plan.job))
        except InterruptedError:
            return
        except CockpitError as error:
            outlook = replace(outlook, problems=[as_input_error(error, "model")])
        self.post_message(Checked(values, outlook))


def first_look(values: Values, name: str | None) -> Outlook:
    problems = problems_in(Job, values)
    plan = None if problems else plan_job(Job.model_validate(values))
    problems += plan.problems if plan else []
    try:
        if name:
            check_new_name(name)
    except InputError as error:
        problems.append(error)
    return Outlook(plan, problems)
