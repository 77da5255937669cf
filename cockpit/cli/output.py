"""Results go to standard output and progress to standard error, always as plain text."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TextIO

from cockpit.runs.result_tables import aligned, counts_line, result_tables
from cockpit.runs.stored_result import RunResult
from cockpit.text import one_line, plain
from cockpit.workers.protocol import Listener

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import ProgressColumn
    from rich.text import Text

app_listener = ContextVar[Listener | None]("app_listener", default=None)
"""While the app runs a command on a thread, all of that command's output goes to this listener."""


def has_terminal() -> bool:
    return not app_listener.get() and sys.stdin.isatty() and sys.stdout.isatty()


def say(text: str) -> None:
    _write(plain(text), sys.stdout)


def tell(text: str) -> None:
    _write(plain(text), sys.stderr)


def say_styled(text: "Text") -> None:
    from rich.console import Console

    if app_listener.get():
        say(text.plain)
    else:
        Console(soft_wrap=True).print(text)


def say_json(value: object, indent: int | None = None) -> None:
    _write(json.dumps(value, indent=indent), sys.stdout)


def progress_console() -> "Console":
    """Return the console for a progress bar. The app shows progress in its own way."""
    from rich.console import Console

    return Console(quiet=True, force_terminal=False) if app_listener.get() else Console(stderr=True)


def bar_columns() -> list["ProgressColumn"]:
    from rich.progress import BarColumn, TextColumn

    return [TextColumn("{task.description}", markup=False), BarColumn(20)]


@contextmanager
def listening() -> Iterator[Listener]:
    """Show the progress of work other than a run: a bar at a terminal, and elsewhere a line each tenth."""
    from rich.progress import Progress, TaskProgressColumn, TimeRemainingColumn

    if listener := app_listener.get():
        yield listener
        return
    console, told = progress_console(), set[tuple[str, int]]()
    columns = (*bar_columns(), TaskProgressColumn(), TimeRemainingColumn())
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


def line_listener() -> Listener:
    """Return a listener that tells each activity once, for work that shows no bar."""
    told: set[str] = set()

    def status(doing: str, share: float | None) -> None:
        if doing not in told:
            told.add(doing)
            tell(doing)

    return app_listener.get() or Listener(status, tell)


def say_figures(result: RunResult) -> None:
    """Print the counts and tables that follow a verdict."""
    if result["after"] is not None:
        blocks = [counts_line(result), *("\n".join(aligned(table)) for table in result_tables(result))]
        for block in filter(None, blocks):
            say(f"\n{block}")


def say_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _write(text: str, stream: TextIO) -> None:
    if listener := app_listener.get():
        listener.note(text)
    else:
        print(text, file=stream, flush=True)
