"""Results go to standard output and progress to standard error, always as plain text."""

import json
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from cockpit.text import plain

if TYPE_CHECKING:
    from rich.text import Text

RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's name, as `cockpit runs` lists it.")]
Assignments = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Job keys, such as train.steps=20.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Detach = Annotated[bool, typer.Option("--detach", help="Print the run's name and return at once.")]
Now = Annotated[bool, typer.Option("--now", help="Share a busy device, instead of waiting for it.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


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


def say_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
