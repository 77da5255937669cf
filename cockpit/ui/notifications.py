"""Ringing the bell for any run's new alert, and saying on return what happened meanwhile."""

import time

from textual import work
from textual.widget import Widget
from textual.worker import get_current_worker

from cockpit.launch import queue
from cockpit.runs.folder import Run
from cockpit.runs.notifications import last_seen, mark_seen, news_since
from cockpit.runs.summary import summarize
from cockpit.text import duration, plain

_SECONDS_BETWEEN_LOOKS, _SHORTEST_ABSENCE = 2, 60


class Notifier(Widget):
    DEFAULT_CSS = "Notifier { display: none; }"
    shown_run: Run | None = None

    @work(thread=True)
    def on_mount(self) -> None:
        worker, told_until, watched = get_current_worker(), time.time(), set[Run]()
        is_back = True
        while not worker.is_cancelled:
            if self.app.app_focus:
                seen = last_seen()
                was_away = is_back or time.time() - (seen or 0) > _SHORTEST_ABSENCE
                if seen and was_away and (lines := news_since(seen)):
                    title = f"Meanwhile ({duration(time.time() - seen)})"
                    self.notify(plain("\n".join(lines)), title=title, markup=False, timeout=15)
                is_back = False
                mark_seen()
            live = {ticket.run for ticket in queue.live_tickets() if ticket.held} | {self.shown_run}
            # A run that has just ended gets one more look, as its last alert may say why it ended.
            runs = watched | set(filter(None, live))
            watched = {run for run in live if run and run.is_alive()}
            news = [(run, one) for run in runs for one in summarize(run).alerts if one.time > told_until]
            for run, alert in news:
                told_until = max(told_until, alert.time)
                self.call_later(self.app.bell)
                if run != self.shown_run or not self.app.query("#monitor:focus-within"):
                    warning = plain(f"{run.name}: {alert.message}")
                    self.notify(warning, severity="warning", markup=False, timeout=15)
            worker.cancelled_event.wait(_SECONDS_BETWEEN_LOOKS)
