"""The full check of the form's job."""

from rich.text import Text
from textual import work
from textual.widgets import Static
from textual.worker import get_current_worker

from cockpit import api
from cockpit.preflight.check import Plan
from cockpit.preflight.findings import CheckFindings
from cockpit.preflight.wording import findings_text
from cockpit.ui.dialogs import Notice
from cockpit.ui.pane import MUTED, styled
from cockpit.workers.protocol import Closable, Listener


class Preflight(Notice):
    def __init__(self, plan: Plan) -> None:
        super().__init__("Check", styled(("Reading the data…", MUTED)))
        self._plan = plan
        self._work: Closable | None = None

    def on_unmount(self) -> None:
        if self._work:
            self._work.close()  # a run may be about to need its device

    @work(thread=True)
    def on_mount(self) -> None:
        def show_first(found: CheckFindings) -> None:
            heading = Text("Sampling the starting model, to see if there is a signal…\n\n", "bold")
            self._tell(heading + findings_text(found))

        found = api.check_plan(self._plan, listener=Listener(started=self._started, part=show_first))
        self._tell(findings_text(found))

    def _started(self, started: Closable) -> None:
        self._work = started
        if get_current_worker().is_cancelled:
            started.close()

    def _tell(self, text: Text) -> None:
        if not get_current_worker().is_cancelled:
            self.call_later(lambda: self.query_one(Static).update(text))
