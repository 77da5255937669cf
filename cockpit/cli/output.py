"""Results go to standard output and progress to standard error, always as plain text."""

import json
import sys
from typing import TYPE_CHECKING, Any

from cockpit.runs.result_tables import aligned, counts_line, result_tables
from cockpit.text import plain

if TYPE_CHECKING:
    from rich.text import Text


def has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def say(text: str) -> None:
    print(plain(text), flush=True)


def tell(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def say_styled(text: "Text") -> None:
    from rich.console import Console

    Console(soft_wrap=True).print(text)


def say_json(value: object, indent: int | None = None) -> None:
    print(json.dumps(value, indent=indent))


def say_figures(result: dict[str, Any]) -> None:
    """Those that follow a verdict."""
    if result["after"] is not None:
        blocks = [counts_line(result), *("\n".join(aligned(table)) for table in result_tables(result))]
        for block in filter(None, blocks):
            say(f"\n{block}")


def say_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
