"""Several runs on the same charts, above the settings in which they differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.message import Message
from textual.screen import Screen
from textual.widgets import Footer, Static
from textual.worker import get_current_worker

from cockpit.runs.folder import Run
from cockpit.runs.series import History
from cockpit.runs.summary import summarize
from cockpit.ui.charts.grid import ChartGrid
from cockpit.ui.monitor.feed import MetricsFeed, Update
from cockpit.ui.pane import position_line, put, styled
from cockpit.ui.rows import cell
from cockpit.ui.themes import palette_of


@dataclass
class Compared(Message):
    updates: dict[str, Update]
    table: list[list[str]]
    conclusion: str | None
    caveat: str | None
    kind: str


class Compare(Screen[None]):
    BINDINGS = [Binding("escape,q", "dismiss", "close")]
    AUTO_FOCUS = "ChartGrid"

    def __init__(self, runs: Sequence[Run]) -> None:
        super().__init__()
        self._runs = runs
        self._grid = ChartGrid()
        self._histories = {run.name: History() for run in runs}

    def compose(self) -> ComposeResult:
        yield from (self._grid, Static(id="position"), Static(id="differences"))
        yield Footer(compact=True, show_command_palette=False)

    @work(thread=True)
    def on_mount(self) -> None:
        # These are imported late, since scipy takes longer to import than the app takes to open.
        from cockpit.evaluation.ranking import against_leader, conclusion
        from cockpit.evaluation.run_table import caveat, comparison, ranked

        worker, feeds, shown = get_current_worker(), {run.name: MetricsFeed(run) for run in self._runs}, None
        while not worker.is_cancelled:
            updates = {name: update for name, feed in feeds.items() if (update := feed.poll())}
            summaries = [summarize(run) for run in self._runs]
            if updates or summaries != shown:
                shown, kind = summaries, summaries[0].job.get("algorithm", "")
                standings = against_leader(order := ranked(summaries))
                table = comparison(order, standings)
                self.post_message(Compared(updates, table, conclusion(standings), caveat(summaries), kind))
            worker.cancelled_event.wait(0 if any(update.share_read < 1 for update in updates.values()) else 1)

    def on_compared(self, news: Compared) -> None:
        for name, update in news.updates.items():
            self._histories[name] = update.applied_to(self._histories[name])
        self._grid.show(self._histories, news.kind, "No steps have been taken.")
        self.on_chart_grid_moved()
        colour_of = dict(zip(self._histories, cycle(palette_of(self).charts)))
        styles = ["bold", *(colour_of[row[0]] for row in news.table[1:])]
        # On its side, a table of few runs and many settings needs less width.
        is_wide = sum(max(map(len, column)) + 2 for column in zip(*news.table, strict=True)) > self.size.width
        grid = [[(text, style) for text in row] for row, style in zip(news.table, styles, strict=True)]
        if is_wide and len(self._runs) <= 4:
            grid = [list(column) for column in zip(*grid, strict=True)]
        widths = [max(len(text) for text, _ in column) or 1 for column in zip(*grid, strict=True)]
        lines = [
            styled(*((cell(text, width), style) for (text, style), width in zip(row, widths, strict=True)))
            for row in grid
        ]
        remarks = [(news.conclusion, "bold"), (news.caveat, "$warning")]
        lines += [styled((text, style)) for text, style in remarks if text]
        put(self.query_one("#differences", Static), Content("\n").join(lines), resizes=True)

    def on_chart_grid_moved(self) -> None:
        put(self.query_one("#position", Static), position_line(self._grid.position()))
