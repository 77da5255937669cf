"""Commands that look at a job or its data before a run."""

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from cockpit.cli.options import AsJson, Assignments, JobName
from cockpit.cli.output import line_listener, say, say_json, say_styled, tell
from cockpit.text import counted

if TYPE_CHECKING:
    from cockpit.preflight.handlers import ShownRow

commands = typer.Typer()

_SHOWN_ROWS, _READ_ROWS = 3, 5000


@commands.command()
def check(
    job: JobName,
    assignments: Assignments = None,
    as_json: AsJson = False,
    quick: Annotated[bool, typer.Option("--quick", help="Load no weights, so sample nothing.")] = False,
) -> None:
    """Try a job before launch. Shows its rows, whether it fits and, in RL, whether there is a signal."""
    from cockpit import api
    from cockpit.preflight.wording import findings_text

    found = api.check(job, assignments or [], quick=quick, listener=api.Listener(note=tell))
    if as_json:
        say_json(found, indent=2)
    else:
        say_styled(findings_text(found))
    raise typer.Exit(1 if found["problems"] else 0)


@commands.command()
def data(
    source: Annotated[str, typer.Argument(help="A file, folder, glob or Hub id.")],
    assignments: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as split=test.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="Show the rows as this model would be trained on them.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a source's rows as they will be trained. The first few, or with --json all."""
    from cockpit import api
    from cockpit.preflight.wording import row_text

    count = 0

    def show(found: "ShownRow") -> None:
        nonlocal count
        count += 1
        if as_json:
            say_json(found.row)
        elif count <= _SHOWN_ROWS:
            say(f"--- row {count} ---")
            for pieces in found.pieces:
                say_styled(row_text(pieces))
            if not found.pieces:
                say(json.dumps(found.row, indent=2, ensure_ascii=False))

    listener = replace(line_listener(), part=show)
    for note in api.read_rows(source, assignments or [], model, None if as_json else _READ_ROWS, listener):
        tell(note)
    if not as_json:
        read = f"Read the first {count:,} rows" if count == _READ_ROWS else f"Read {counted(count, 'row')}"
        tell(f"{read}, and showed {min(count, _SHOWN_ROWS)}. For lengths: cockpit check JOB")
