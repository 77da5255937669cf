"""Showing the progress of work that is no run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from cockpit.cli.output import tell
from cockpit.text import one_line

if TYPE_CHECKING:
    from cockpit.inference.client import Listener


@contextmanager
def listening() -> Iterator["Listener"]:
    """A bar at a terminal, and elsewhere a line for each tenth."""
    from cockpit.inference.client import Listener

    console, told = Console(stderr=True), set[tuple[str, int]]()
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(20),
        TaskProgressColumn(),
        TimeRemainingColumn(),
    )
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("starting", total=None)

        def status(doing: str, share: float | None) -> None:
            if one_line(doing) != bar.tasks[0].description:
                bar.reset(task, description=one_line(doing))
            bar.tasks[0].total = None if share is None else 1
            bar.update(task, completed=share or 0)
            if not console.is_terminal and (news := (doing, int(10 * (share or 0)))) not in told:
                told.add(news)
                tell(doing if share is None else f"{doing} {share:.0%}")

        yield Listener(status, tell)
