"""In the header: each GPU's use and memory, and who holds it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from textual import work
from textual.content import Content
from textual.widgets import Static
from textual.worker import get_current_worker

from cockpit.errors import CockpitError
from cockpit.text import one_line
from cockpit.ui.pane import MUTED, put, styled

if TYPE_CHECKING:
    from cockpit.config.devices import Gpu

_SECONDS_BETWEEN_LOOKS, _TABS_WIDTH = 2, 56


class GpuBar(Static):
    """The GPUs are shown beside the tabs where there is room, and otherwise on this bar's own lines."""

    has_gpus = False

    @work(thread=True)
    def follow(self) -> None:
        from cockpit.config.devices import visible_gpus
        from cockpit.launch.queue import live_tickets

        worker = get_current_worker()
        while not worker.is_cancelled:
            with suppress(CockpitError):  # Launch reports a broken driver
                if not (gpus := visible_gpus()):
                    return
                holders = {device: ticket.name for ticket in live_tickets() for device in ticket.held or ()}
                self.call_later(self._show, gpus, holders)
            worker.cancelled_event.wait(_SECONDS_BETWEEN_LOOKS)

    def _show(self, gpus: Sequence["Gpu"], holders: Mapping[str, str]) -> None:
        self.has_gpus = True
        width = self.app.size.width - 2
        cells = [_cell(index, gpu, holders.get(gpu.uuid), len(gpus) > 4) for index, gpu in enumerate(gpus)]
        line, size = Content("  ").join(cells), max(cell.cell_length for cell in cells) + 2
        fits, count = line.cell_length <= width - _TABS_WIDTH, max(width // size, 1)
        rows = (cells[start : start + count] for start in range(0, len(cells), count))
        lines = (Content().join(cell.pad_right(size - cell.cell_length) for cell in row) for row in rows)
        put(self, Content() if fits else Content("\n").join(lines), resizes=True)
        put(self.screen.query_one("#machine", Static), line if fits else Content())


def _cell(index: int, gpu: "Gpu", holder: str | None, is_brief: bool) -> Content:
    used, total = gpu.used / 2**30, gpu.memory / 2**30
    use = "" if gpu.percent is None else f" {gpu.percent}%"
    figures = f"GPU{index}{use} {used:.0f}/{total:.0f}G"
    if holder:
        return styled((f"{figures} ", MUTED), (one_line(holder, 8 if is_brief else 14), "$primary"))
    return styled((f"{figures} ", MUTED), ("other", "$warning")) if used > 1 else styled((figures, MUTED))
