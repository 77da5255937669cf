"""The full check of the form's job."""

from rich.text import Text
from textual import work
from textual.widgets import Static
from textual.worker import get_current_worker

from cockpit.children import Child
from cockpit.preflight.check import Plan
from cockpit.preflight.full import preflight
from cockpit.preflight.signal import can_sample, with_signal
from cockpit.preflight.wording import findings_text
from cockpit.ui.dialogs import Notice
from cockpit.ui.pane import MUTED, styled


class Preflight(Notice):
    def __init__(self, plan: Plan) -> None:
        super().__init__("Check", styled(("Reading the data…", MUTED)))
        self._plan = plan
        self._child: Child | None = None

    def on_mount(self) -> None:
        self._look()

    def on_unmount(self) -> None:
        if self._child:
            self._child.close()  # a run may be about to need its device

    @work(thread=True)
    def _look(self) -> None:
        found = preflight(self._plan)
        if can_sample(self._plan, found) and not get_current_worker().is_cancelled:
            self._tell(
                Text("Sampling the starting model, to see if there is a signal…\n\n", "bold")
                + findings_text(found)
            )
            found = with_signal(self._plan, found, self._started)
        self._tell(findings_text(found))

    def _started(self, child: Child) -> None:
        self._child = child
        if get_current_worker().is_cancelled:
            child.close()

    def _tell(self, text: Text) -> None:
        self.call_later(lambda: self.query_one(Static).update(text))
