import threading

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.widgets import Static
from textual.worker import get_current_worker

from cockpit.config.algorithms import learns_from_rewards
from cockpit.runs.controls import Control, send
from cockpit.runs.episodes import episodes_at
from cockpit.runs.events import caption
from cockpit.runs.folder import Run
from cockpit.runs.series import History
from cockpit.runs.stored_episode import StoredEpisode
from cockpit.runs.summary import Summary
from cockpit.ui import run_actions
from cockpit.ui.charts.chart import Mark
from cockpit.ui.charts.grid import ChartGrid
from cockpit.ui.dialogs import Ask, Notice
from cockpit.ui.keys import scoped
from cockpit.ui.machine import GpuBar
from cockpit.ui.monitor import lines
from cockpit.ui.monitor.feed import Feed, News
from cockpit.ui.monitor.log import RunLog
from cockpit.ui.pane import OpenChat, OpenRollouts, Pane, position_line, put, showing_errors

_SECONDS_BETWEEN_LOOKS = 1.0
_ROOMY_HEIGHT = 34


class MonitorPane(Pane):
    BINDINGS = scoped(
        "monitor",
        Binding("enter", "rollouts", "rollouts", tooltip="Read the completions of the step at the cursor"),
        Binding("p", "pause", "pause", tooltip="Checkpoint the run and free its device"),
        Binding("r", "resume", "resume", tooltip="Continue the run, or extend a finished one"),
        Binding("x", "stop", "stop", tooltip="End the run, keeping what it learned; again to kill it"),
        Binding("t", "tune", "tune", tooltip="Change the learning rate, temperature, weights or steps"),
        Binding("f", "fork", "fork", tooltip="Branch from a checkpoint with other settings"),
        Binding("c", "chat", "chat", tooltip="Talk to the run's newest weights"),
        Binding("s", "save", tooltip="Save a checkpoint after this step"),
        Binding("a", "remedy", tooltip="Apply the remedy that the first alert offers"),
        Binding("i", "history", tooltip="List all alerts, changes and notes"),
        Binding("o", "outcome", "result", tooltip="Show the result, its rivals and the wrong answers"),
        Binding("l", "log", tooltip="Show the log in place of the charts, or back"),
        Binding("slash", "search", tooltip="Show the log's lines that have some text"),
        Binding("escape", "close_log", "charts", tooltip="Leave the search, or the log"),
    )

    def __init__(self) -> None:
        super().__init__(id="monitor", classes="empty")
        self.summary: Summary | None = None
        self.history = History()
        self._grid = ChartGrid()
        self._run_log = RunLog()
        self._feed: Feed | None = None
        self._news: News | None = None
        self._episodes: list[StoredEpisode] = []
        self._share_read = 1.0
        self._wake = threading.Event()

    def compose(self) -> ComposeResult:
        yield Static("No run is open. Press 1 to launch one, or 5 to open an earlier one.", classes="hint")
        yield from (Static(id="status"), self._grid, Static(id="position"), Static(id="notice"))
        yield Horizontal(Static(id="samples"), self._run_log, id="below")

    @property
    def is_loading(self) -> bool:
        return self._feed is not None and self.summary is None

    def open_run(self, run: Run | None) -> None:
        self.summary = None
        self.history = History()
        self._episodes = []
        self._feed = Feed(run) if run else None
        self._grid.action_reset_view()
        self._run_log.follow(run.log_file if run else None)
        self.set_class(run is None, "empty")
        self.refresh_bindings()
        self._wake.set()
        self._wake = threading.Event()
        self._follow(self._feed, self._wake)

    def enter(self) -> None:
        usual = self if self.has_class("empty") else self._grid
        (self._run_log if self.has_class("reading") else usual).focus()
        self._draw()

    def on_unmount(self) -> None:
        self._feed = None
        self._wake.set()

    @work(thread=True, exclusive=True)
    def _follow(self, feed: Feed | None, wake: threading.Event) -> None:
        while feed and feed is self._feed and not get_current_worker().is_cancelled:
            if news := feed.poll():
                self.post_message(news)
            share_read = news.update.share_read if news and news.update else 1
            # After an outline there is a moment's rest, in which it is drawn.
            if wake.wait(_SECONDS_BETWEEN_LOOKS if share_read == 1 else 0 if share_read else 0.4):
                wake.clear()

    def on_news(self, news: News) -> None:
        if news.feed is not self._feed:
            return
        applied_before = self._applicable()
        if news.update:
            self.history = news.update.applied_to(self.history)
            self._share_read = news.update.share_read
        if news.episodes is not None:
            self._episodes = news.episodes
        self.summary = news.summary
        self._news = news
        if self._applicable() != applied_before:
            self.refresh_bindings()
        self._draw()

    def on_resize(self) -> None:
        self.set_class(self.size.height >= _ROOMY_HEIGHT, "roomy")
        self._draw()

    def on_chart_grid_moved(self) -> None:
        self._draw_position()
        if self._grid.view.cursor is None:
            self._draw_samples(self._episodes, None)
        elif self.summary and not self.has_class("offline"):
            self._read_samples(self.summary.run, self._grid.view.cursor)

    @work(thread=True, exclusive=True, group="samples")
    def _read_samples(self, run: Run, step: int) -> None:
        if not get_current_worker().cancelled_event.wait(0.05):  # the cursor itself is drawn first
            self.call_later(self._draw_samples, episodes_at(run, step), step)

    def _draw_samples(self, episodes: list[StoredEpisode], cursor: int | None) -> None:
        if cursor == self._grid.view.cursor:
            samples = self.query_one("#samples", Static)
            put(samples, lines.best_and_worst(episodes, self.has_class("roomy")))
            samples.border_title = f"step {episodes[0]['step']}" if episodes else ""

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self._applicable().get(action, self.summary is not None)

    def action_pause(self) -> None:
        self._request(Control.PAUSE)

    def action_save(self) -> None:
        self._request(Control.SAVE)

    def action_stop(self) -> None:
        assert self.summary
        run_actions.stop(self, self.summary)

    def action_resume(self) -> None:
        assert self.summary
        run_actions.resume(self, self.summary)

    def action_chat(self) -> None:
        assert self.summary
        self.post_message(OpenChat(self.summary.run.name))

    def action_rollouts(self) -> None:
        self.post_message(OpenRollouts(self._grid.view.cursor))

    def action_tune(self) -> None:
        from cockpit.ui.monitor.actions import tune

        assert self.summary
        tune(self, self.summary)

    def action_fork(self) -> None:
        from cockpit.ui.monitor.actions import fork

        assert self.summary and self._news
        cursor = self._grid.view.cursor
        step = max((n for n in self._news.checkpoints if cursor is None or n <= cursor), default=0)
        fork(self, self.summary, step)

    def action_remedy(self) -> None:
        from cockpit.ui.monitor.actions import apply_remedy

        assert self.summary
        apply_remedy(self, self.summary, *lines.remedies(self.summary)[0])
        self._wake.set()

    def action_history(self) -> None:
        assert self.summary
        self.app.push_screen(Notice(f"About {self.summary.run.name}", lines.history_lines(self.summary)))

    def action_outcome(self) -> None:
        from cockpit.ui.monitor.outcome import ResultPage

        assert self.summary
        self.app.push_screen(ResultPage(self.summary.run))

    def action_log(self) -> None:
        self.toggle_class("reading")
        self._run_log.can_focus = self.has_class("reading")
        self._run_log.call_after_refresh(self._run_log.scroll_end, animate=False, x_axis=False)
        if self._run_log.wanted and not self.has_class("reading"):
            self._search("")
        self.enter()

    def action_search(self) -> None:
        if not self.has_class("reading"):
            self.action_log()
        question = Ask("Search the log", self._run_log.wanted, "Empty shows every line.", str)
        self.app.push_screen(question, self._search)

    def action_close_log(self) -> None:
        if self._run_log.wanted:
            self._search("")
        else:
            self.action_log()

    def _search(self, wanted: str | None) -> None:
        if wanted is not None and self.summary:
            self._run_log.follow(self.summary.run.log_file, wanted)

    def _request(self, request: Control) -> None:
        assert self.summary
        with showing_errors(self):
            send(self.summary.run, request)
        self._wake.set()

    def _applicable(self) -> dict[str, bool]:
        if not (summary := self.summary):
            return {}
        live, is_ours = summary.state.status.is_live, not summary.is_script
        return dict.fromkeys(("pause", "save", "stop"), live) | {
            "resume": is_ours and not live,
            "tune": is_ours and summary.state.status != "finished",
            "fork": is_ours,
            "chat": is_ours and bool((self._news and self._news.checkpoints) or not live),
            "remedy": bool(lines.remedies(summary)),
            "rollouts": bool(self.history and (is_ours or self._episodes)),
            "outcome": bool(self.history),
            "close_log": self.has_class("reading"),
        }

    def _draw(self) -> None:
        if not (self.summary and self._news and self.display):
            return
        summary, notices = self.summary, lines.notice_lines(self.summary, self.app)
        put(self.query_one("#status", Static), lines.status_line(summary, self.size.width - 2))
        put(self.query_one("#notice", Static), notices, resizes=True)
        if not self.screen.query_one(GpuBar).has_gpus:
            put(self.screen.query_one("#machine", Static), lines.machine_line(summary, self.history))
        self.set_class(not learns_from_rewards(summary.job), "offline")
        self._draw_samples(self._episodes, None)
        empty = "Waiting for the first step." if summary.state.status.is_live else "No steps were taken."
        marks = marks_of(summary, self.history, self._news.checkpoints, self._news.best)
        self._grid.show({"": self.history}, summary.job.get("algorithm", ""), empty, marks)
        self._draw_position()

    def _draw_position(self) -> None:
        reading = f"an outline; reading every step, {self._share_read:.0%}" if self._share_read < 1 else ""
        line = position_line(self._grid.position(), reading, "l log  i alerts")
        put(self.query_one("#position", Static), line)


def marks_of(summary: Summary, history: History, checkpoints: list[int], best: int | None) -> list[Mark]:
    """Return the marks for the charts. Of two in one column, the later in the list is drawn."""
    return [
        *(Mark(step, "•", "checkpoint", "muted") for step in checkpoints if step != best),
        *([Mark(best, "★", "best checkpoint", "muted")] if best else []),
        *(Mark(step, "◇", label, "primary") for step, label in history.stage_marks()),
        *(Mark(change["step"], "◆", caption(change), "primary") for change in summary.changes),
        *(Mark(alert.step, "!", alert.message) for alert in summary.alerts),
    ]
