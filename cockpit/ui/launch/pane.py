from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, VerticalScroll
from textual.message import Message
from textual.widgets import Static

from cockpit.config.job import Job
from cockpit.config.jobfile import as_toml, read_values
from cockpit.config.paths import anchor_paths, shorten_paths
from cockpit.config.table import problems_in, validate
from cockpit.config.values import Values
from cockpit.errors import InputError
from cockpit.preflight.check import Plan, check_and_start, plan_job
from cockpit.runs.store import check_new_name
from cockpit.ui.keys import scoped
from cockpit.ui.launch.environment import play
from cockpit.ui.launch.fields import Edited, Field, Selector
from cockpit.ui.launch.files import ask_for_job, ask_to_save
from cockpit.ui.launch.form import RUN_NAME, applies, build_fields, field_key, read_field, write_field
from cockpit.ui.launch.preflight import Preflight
from cockpit.ui.launch.verdict import ready_lines
from cockpit.ui.pane import MUTED, DeviceNeeded, OpenRun, Pane, showing_errors, styled

_BLANK = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "algorithm": "grpo"}
_TO_FILL_IN = {"data.source", "rewards"}


@dataclass
class Checked(Message):
    values: Values
    plan: Plan | None
    problems: list[InputError]


class JobField(Field):
    editor: Selector
    BINDINGS = [Binding("enter", "choose", "choose")]

    def set(self, value: str | None) -> None:
        self.editor.update(styled(value) if value else styled(("press enter to pick a ready job", MUTED)))

    def action_choose(self) -> None:
        self.query_ancestor(LaunchPane).action_open()


class Form(VerticalScroll, can_focus=False, inherit_bindings=False):
    pass


class LaunchPane(Pane):
    BINDINGS = scoped(
        "launch",
        Binding("ctrl+r", "start", "start", tooltip="Start a run of the job in the form, or queue it"),
        Binding("ctrl+o", "open", "open", tooltip="Load a ready job or a job file"),
        Binding("ctrl+s", "save", "save", tooltip="Save the form as a job file"),
        Binding(
            "ctrl+t", "preflight", "check", id="check", tooltip="Check the data, the memory and the signal"
        ),
        Binding("ctrl+g", "play", "play", tooltip="Play an episode of the environment yourself"),
        Binding(
            "ctrl+l", "fastest", "fastest", tooltip="Use what the self-test found fastest on this machine"
        ),
        Binding(
            "up", "app.focus_previous", "move", key_display="↑↓", id="up", tooltip="Go to the field above"
        ),
        Binding("down", "app.focus_next", id="down", tooltip="Go to the field below"),
    )

    def __init__(self) -> None:
        super().__init__(id="launch")
        self.values: Values = dict(_BLANK)
        self._file: Path | None = None
        self._run_name: str | None = None
        self._job = JobField(
            "job", "job", "Start from a ready job or a file, or fill in the form.", Selector()
        )
        self._fields = {field.key: field for field in build_fields()}
        self._touched: set[str] = set()
        self._plan: Plan | None = None

    def compose(self) -> ComposeResult:
        preview = VerticalScroll(Static(id="toml"), id="preview", can_focus=False)
        preview.border_title = "job file"
        yield Horizontal(Form(self._job, *self._fields.values()), preview)
        yield Static(id="verdict")

    def on_mount(self) -> None:
        self._job.set(None)
        self._fill()

    def enter(self) -> None:
        self._job.editor.focus()
        self._changed()  # devices, names and files may have changed meanwhile

    def on_edited(self, edited: Edited) -> None:
        key = edited.field.key
        self._touched.add(key)
        if key == RUN_NAME:
            self._run_name = edited.value
        else:
            write_field(self.values, key, edited.value)
        for other in {"train.steps", "train.epochs"} - {key}:
            self._fields[other].set(read_field(self.values, other))
        self._changed()

    def on_checked(self, checked: Checked) -> None:
        if checked.values != self._with_full_paths():
            return
        blamed = {field_key(self.values, problem.key): str(problem) for problem in reversed(checked.problems)}
        for key, field in self._fields.items():
            # A field that is merely still empty is not shown in red.
            awaited = key in _TO_FILL_IN - self._touched and read_field(self.values, key) is None
            field.show_problem(None if awaited else blamed.get(key))
        verdict = self.query_one("#verdict", Static)
        if checked.plan and not checked.problems:
            self._plan = checked.plan
            self.refresh_bindings()
            verdict.update(ready_lines(checked.plan, self.values, self._fields))
        else:
            verdict.update(styled(("Not ready: ", "bold $warning"), str(checked.problems[0])))

    def action_start(self) -> None:
        try:
            job, stem = validate(Job, self._with_full_paths()), self._file.stem if self._file else "run"
            run = check_and_start(job, self._run_name, stem)
        except InputError as error:
            self._touched |= self._fields.keys()
            self._changed()
            self.app.bell()
            self._fields.get(field_key(self.values, error.key), self._job).editor.focus()
        except OSError as error:
            self.notify(f"Cannot start the run: {error}", severity="error", markup=False)
        else:
            self.post_message(DeviceNeeded())
            self.post_message(OpenRun(run))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        applies = {"preflight": self._plan is not None, "play": bool(self._plan and self._plan.job.env)}
        return (applies | {"fastest": bool(self._plan and self._plan.offer)}).get(action, True)

    def action_fastest(self) -> None:
        assert self._plan
        for key, value in self._plan.offer.items():
            write_field(self.values, key, value)
        self._fill()

    def action_preflight(self) -> None:
        assert self._plan
        self.app.push_screen(Preflight(self._plan))

    def action_play(self) -> None:
        play(self, self._with_full_paths())

    def action_open(self) -> None:
        ask_for_job(self, self._load)

    def action_save(self) -> None:
        ask_to_save(self, self._with_full_paths(), self._file, self._saved)

    def _saved(self, file: Path) -> None:
        self._file = file
        self._job.set(file.stem)

    def _load(self, file: Path) -> None:
        with showing_errors(self):
            values = read_values(file)
            if any(not self._can_mend(values, problem.key) for problem in problems_in(Job, values)):
                validate(Job, values, file)  # raises, naming the line
            shorten_paths(values, Path.cwd())
            self.values, self._file, self._touched = (
                values | {"algorithm": values.get("algorithm", "grpo")},
                file,
                set(),
            )
            self._job.set(" · ".join(filter(None, [file.stem, values.get("description")])))
            self._fill()

    def _can_mend(self, values: Values, key: str) -> bool:
        return not values.get(key) if key in ("data", "rewards") else key in self._fields

    def _fill(self) -> None:
        for key, field in self._fields.items():
            field.set(self._run_name if key == RUN_NAME else read_field(self.values, key))
        self._changed()

    def _with_full_paths(self) -> Values:
        values = deepcopy(self.values)
        anchor_paths(values, Path.cwd())
        return values

    def _changed(self) -> None:
        self._plan = None
        for key, field in self._fields.items():
            field.display = field.has_focus_within or applies(self.values, key)
        self.refresh_bindings()
        self.query_one("#toml", Static).update(styled(as_toml(self.values)))
        self._find_problems(self._with_full_paths(), self._run_name)

    @work(thread=True, exclusive=True)
    def _find_problems(self, values: Values, name: str | None) -> None:
        problems = problems_in(Job, values)
        plan = None if problems else plan_job(Job.model_validate(values))
        problems += plan.problems if plan else []
        try:
            if name:
                check_new_name(name)
        except InputError as error:
            problems.append(error)
        self.post_message(Checked(values, plan, problems))
