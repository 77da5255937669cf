"""The trainer's log, which follows and can be searched."""

from pathlib import Path

from textual import work
from textual.widgets import Log
from textual.worker import get_current_worker

from cockpit.errors import InputError
from cockpit.runs.tail import Tail
from cockpit.text import plain
from cockpit.ui.pane import styled

_LINES, _BYTES, _LONGEST_LINE = 5000, 100_000, 2000


class RunLog(Log):
    can_focus = False

    def __init__(self) -> None:
        super().__init__(max_lines=_LINES)
        self.wanted = ""
        self._tail: Tail | None = None

    def follow(self, file: Path | None, wanted: str = "") -> None:
        """Follow the file's end or, with `wanted`, every line of the file that has that text."""
        self.wanted = wanted
        self._tail = Tail(file, None if wanted else _BYTES) if file else None
        self.border_title = styled(f"log: lines with {wanted}" if wanted else "log")
        self.clear()
        self._follow(self._tail, wanted.casefold())

    @work(thread=True, exclusive=True)
    def _follow(self, tail: Tail | None, wanted: str) -> None:
        worker, found = get_current_worker(), list[str]()
        while tail and not worker.is_cancelled:
            try:
                lines = tail.read()[0]
            except (InputError, OSError) as error:
                self.call_later(self._add, tail, [plain(str(error))])
                return
            # A progress bar redraws its line after a carriage return; only its last state is shown.
            texts = (line.decode(errors="replace").rstrip().rpartition("\r")[2] for line in lines)
            found = [*found, *(text for text in texts if wanted in text.casefold())][-_LINES:]
            if not lines:
                if found:
                    self.call_later(self._add, tail, [plain(text[:_LONGEST_LINE]) for text in found])
                found = []
                worker.cancelled_event.wait(1)

    def _add(self, tail: Tail, lines: list[str]) -> None:
        if tail is self._tail:
            self.write_lines(lines, scroll_end=self.is_vertical_scroll_end)
