"""The Runs pane: every run."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from textual.app import ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.widgets import Static

from cockpit.config.algorithms import LOSSES
from cockpit.launch import queue
from cockpit.runs import store
from cockpit.runs.folder import Run
from cockpit.runs.summary import Summary, disk_use, sparkline, summarize
from cockpit.text import one_line
from cockpit.ui import run_actions
from cockpit.ui.dialogs import Ask, Confirm
from cockpit.ui.export import Exporter
from cockpit.ui.keys import scoped
from cockpit.ui.monitor.lines import notice_lines
from cockpit.ui.pane import (
    MUTED,
    STATUS_STYLES,
    OpenChat,
    OpenLaunch,
    OpenRun,
    Pane,
    RunMoved,
    next_after,
    put,
    showing_errors,
    styled,
)
from cockpit.ui.rows import Rows, cell

_ORDERS = ("age", "name", "score", "disk")
_WIDEST_TREND, _OTHER_COLUMNS = 12, 74


class RunsPane(Pane):
    _name_width = 4
    _trend_width = _WIDEST_TREND
    _wanted = ""
    _order = _ORDERS[0]
    BINDINGS = scoped(
        "runs",
        Binding("enter", "open", "open", tooltip="Show the run in the Monitor"),
        Binding(
            "space",
            "mark",
            "mark",
            key_display="␣",
            tooltip="Mark or unmark the run for comparing, and move down",
        ),
        Binding("v", "compare", "compare", tooltip="Overlay the marked runs, with the settings that differ"),
        Binding("r", "resume", "resume", tooltip="Continue the run, or extend a finished one"),
        Binding("x", "stop", "stop", tooltip="End the run, or take it out of the queue"),
        Binding("plus,equals_sign", "move(-1)", "sooner", id="sooner", tooltip="Move a queued run forward"),
        Binding("minus", "move(1)", "later", id="later", tooltip="Move a queued run back"),
        Binding("c", "chat", tooltip="Talk to the run's newest weights"),
        Binding("e", "export", "export", tooltip="Write the model for use elsewhere"),
        Binding(
            "l", "launch", "again", id="again", tooltip="Open the run's job in Launch, to change or sweep it"
        ),
        Binding(
            "slash", "filter", "filter", tooltip="Show only runs with some words in their name, status or job"
        ),
        Binding("s", "sort", "sort", tooltip="Sort by age, name, score or disk"),
        Binding("escape", "unfilter", "all runs", tooltip="Show every run again"),
        Binding("n", "rename", tooltip="Give the run another name"),
        Binding("d", "delete", tooltip="Delete the run, after confirming"),
    )

    def __init__(self) -> None:
        super().__init__(id="runs")
        self._runs: list[Run] = []
        self._marked: list[Run] = []
        self._waiting: list[str] = []
        self._table = Rows()
        self._read: dict[Run, tuple[object, Summary, str]] = {}
        """Each run that has been in sight has the version that was read, its summary and its trend."""
        self._sizes: dict[Run, int] = {}

    def compose(self) -> ComposeResult:
        yield Static("There are no runs yet. Press 1 to launch one.", classes="hint")
        yield from (Static(id="arrangement"), self._table, Static(id="about"), Exporter())

    def on_mount(self) -> None:
        self.set_interval(2, lambda: self._reload() if self.display else None)

    def enter(self) -> None:
        self._reload()
        (self._table if self._runs else self).focus()

    @property
    def selected(self) -> Summary | None:
        return self._summary(self._run_at_cursor)[0] if self._runs else None

    @property
    def _run_at_cursor(self) -> Run:
        return self._runs[self._table.cursor]

    def on_rows_highlighted(self) -> None:
        self.refresh_bindings()
        if summary := self.selected:
            put(self.query_one("#about", Static), notice_lines(summary), resizes=True)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("filter", "sort", "unfilter"):
            return bool(self._wanted or (self._runs and action != "unfilter"))
        if not (summary := self.selected):
            return False
        exporting, is_live = self.query_one(Exporter).run, summary.state.status.is_live
        is_idle = not is_live and summary.run != exporting
        applies = {
            "export": exporting is None and summary.state.step > 0 and not summary.is_script,
            "resume": not (is_live or summary.is_script),
            "launch": not summary.is_script and bool(summary.job),
            "rename": is_idle,
            "delete": is_idle,
            "stop": is_live,
            "move": summary.run.name in self._waiting,
            "compare": len({*self._marked, summary.run}) > 1,
        }
        return applies.get(action, True)

    def action_launch(self) -> None:
        self.post_message(OpenLaunch(self._run_at_cursor))

    def action_filter(self) -> None:
        hint = "Words in a run's name, status, algorithm or model."
        self.app.push_screen(Ask("Filter", self._wanted, hint, str), self._filter)

    def action_unfilter(self) -> None:
        self._filter("")

    def action_sort(self) -> None:
        self._order = next_after(self._order, _ORDERS)
        self._reload(is_forced=True)
        self._table.action_move(-len(self._runs))

    def action_mark(self) -> None:
        if self._run_at_cursor in self._marked:
            self._marked.remove(self._run_at_cursor)
        else:
            self._marked.append(self._run_at_cursor)
        self._table.action_move(1)

    def action_compare(self) -> None:
        from cockpit.ui.compare import Compare  # It loads the job schema, which the list does not need.

        runs = self._marked if len(self._marked) > 1 else [*self._marked, self._run_at_cursor]
        self.app.push_screen(Compare(list(runs)))

    def action_move(self, by: int) -> None:
        with showing_errors(self):
            queue.move(self._run_at_cursor, self._waiting.index(self._run_at_cursor.name) + 1 + by)
        self._reload()

    def action_stop(self) -> None:
        assert self.selected
        run_actions.stop(self, self.selected)

    def action_open(self) -> None:
        self.post_message(OpenRun(self._run_at_cursor))

    def action_chat(self) -> None:
        self.post_message(OpenChat(self._run_at_cursor.name))

    def action_export(self) -> None:
        self.query_one(Exporter).ask(self._run_at_cursor)

    def action_resume(self) -> None:
        assert self.selected
        run_actions.resume(self, self.selected)

    def action_rename(self) -> None:
        run = self._run_at_cursor

        def rename(name: str) -> None:
            if name != run.name:
                self._moved(run, store.rename_run(run, name))

        def check(name: str) -> None:
            if name != run.name:
                store.check_new_name(name)

        Ask(f"Rename {run.name}", run.name, "Letters, digits, dots, - and _.", check).open(self, rename)

    def action_delete(self) -> None:
        run = self._run_at_cursor

        def delete(_: bool) -> None:
            store.delete_run(run)
            self._moved(run, None)

        with showing_errors(self):
            store.require_no_heirs(run)
            question = f"Delete {run.name}, with its checkpoints and model? This cannot be undone."
            Confirm("Delete", question).open(self, delete)

    def _moved(self, old: Run, new: Run | None) -> None:
        self.post_message(RunMoved(old, new))
        self._reload()

    def _filter(self, wanted: str | None) -> None:
        self._wanted = self._wanted if wanted is None else wanted
        self._reload(is_forced=True)

    def _arranged(self, runs: list[Run]) -> list[Run]:
        def words(run: Run) -> str:
            summary = self._summary(run)[0]
            job = summary.job
            return f"{run.name} {summary.state.status} {job.get('algorithm')} {job.get('model')}"

        def score(run: Run) -> float:
            """Return a key by which the best score sorts first, and a run without one last."""
            result = self._summary(run)[0].final_result
            if not result or math.isnan(after := float(result["after"])):
                return math.inf
            return after if result["score"] in LOSSES else -after

        keys: dict[str, Callable[[Run], Any]] = {"name": lambda run: run.name, "score": score}
        keys["disk"] = lambda run: -self._disk_use(run)
        wanted = self._wanted.lower().split()
        runs = [run for run in runs if all(word in words(run).lower() for word in wanted)]
        return sorted(runs, key=keys[self._order]) if self._order in keys else runs

    def _disk_use(self, run: Run) -> int:
        if run not in self._sizes:
            self._sizes[run] = disk_use(run)
        return self._sizes[run]

    def _reload(self, is_forced: bool = False) -> None:
        stale = [run for run, (version, *_) in self._read.items() if version != _version(run)]
        for run in stale:
            del self._read[run]
            self._sizes.pop(run, None)
        runs, waiting = self._arranged(store.all_runs()), queue.waiting()
        if (runs, waiting) == (self._runs, self._waiting) and runs and not (stale or is_forced):
            return
        chosen = self._run_at_cursor if self._runs else None
        self._runs = runs
        self._waiting = waiting
        self._marked = [run for run in self._marked if run in runs]
        self._name_width = min(max([4, *(len(run.name) for run in runs)]), 24)
        is_wide = self.app.size.width >= self._name_width + _OTHER_COLUMNS
        self._trend_width = _WIDEST_TREND if is_wide else _WIDEST_TREND // 2
        self.set_class(not (runs or self._wanted), "empty")
        heading = f"  {cell('name', self._name_width)}{cell('status', 11)}{'step':>9}  "
        heading += f"{cell('trend', self._trend_width)}{cell('held out', 13)}{'disk':>5}  model"
        filtered = f"{len(runs):,} with {self._wanted}" if self._wanted else ""
        ordered = f"by {self._order}" if self._order != _ORDERS[0] else ""
        arrangement = ", ".join(filter(None, [filtered, ordered]))
        put(self.query_one("#arrangement", Static), styled((arrangement, "$primary")), resizes=True)
        self.refresh_bindings()
        cursor = runs.index(chosen) if chosen in runs else self._table.cursor
        self._table.fill(heading, len(runs), self._row, cursor)
        if self.display and self.screen.focused in (None, self, self._table):
            (self._table if runs else self).focus()

    def _summary(self, run: Run) -> tuple[Summary, str]:
        if run not in self._read:
            self._read[run] = _version(run), summarize(run), sparkline(run, _WIDEST_TREND)
        return self._read[run][1:]

    def _row(self, index: int) -> Content:
        run = self._runs[index]
        summary, trend = self._summary(run)
        place = f" {self._waiting.index(run.name) + 1}" if run.name in self._waiting else ""
        has_alert = any(alert.active for alert in summary.alerts)
        return styled(
            ("● " if run in self._marked else "! " if has_alert else "  ", "$warning"),
            cell(run.name, self._name_width),
            (cell(summary.state.status + place, 11), STATUS_STYLES[summary.state.status]),
            f"{summary.steps:>9}  ",
            (cell(trend if len(trend) <= self._trend_width else trend[1::2], self._trend_width), "$success"),
            cell(summary.scores, 13),
            (f"{_in_bytes(self._disk_use(run)):>5}  ", MUTED),
            one_line(summary.job.get("model", "").rpartition("/")[2]),
        )


def _in_bytes(size: int) -> str:
    power = min(max((size.bit_length() - 1) // 10, 1), 4)
    return f"{size / 1024**power:.{int(size < 10 * 1024**power)}f}{' KMGT'[power]}"


def _version(run: Run) -> object:
    """Return a value that changes with the run's state, and always while it is alive, as it may stall."""
    if run.is_alive():
        return object()
    with suppress(OSError):
        return run.state_file.stat().st_mtime_ns
    return None
