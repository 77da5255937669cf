"""Commands that look at a job or its data before a run."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from cockpit.cli.options import AsJson, Assignments, JobName
from cockpit.cli.output import say, say_json, say_styled, tell
from cockpit.text import counted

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
    say_json(found, indent=2) if as_json else say_styled(findings_text(found))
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
    from cockpit.preflight.wording import row_text

    for count, found in enumerate(_rows(source, assignments or [], model, None if as_json else _READ_ROWS)):
        if "notes" in found:
            read = f"Read {'the first ' * (count == _READ_ROWS)}{counted(count, 'row')}"
            summary = f"{read}, and showed {min(count, _SHOWN_ROWS)}. For lengths: cockpit check JOB"
            for note in found["notes"] + [summary] * (not as_json):
                tell(note)
        elif as_json:
            say_json(found["row"])
        elif count < _SHOWN_ROWS:
            say(f"--- row {count + 1} ---")
            for pieces in found["pieces"]:
                say_styled(row_text(pieces))
            if not found["pieces"]:
                say(json.dumps(found["row"], indent=2, ensure_ascii=False))


def _rows(
    source: str, assignments: list[str], model: str | None, most: int | None
) -> Iterator[dict[str, Any]]:
    """Each row, and last of all the notes on what is dropped, lost or unused."""
    from cockpit.config.job import Data
    from cockpit.config.paths import anchor_paths
    from cockpit.config.table import validate
    from cockpit.config.values import parse_assignment, set_value
    from cockpit.data.account import Account
    from cockpit.data.reading import read_rows
    from cockpit.preflight.child import ask

    values = {"data": [{"source": source, "stream": True}]}
    for assignment in assignments:
        set_value(values, *parse_assignment(f"data.0.{assignment.removeprefix('data.')}"))
    anchor_paths(values, Path.cwd())
    table, account = validate(Data, values["data"][0]), Account()
    table.rows = table.rows or most
    if model:
        yield from ask("cockpit.training.preview_process", {"data": table.model_dump(), "model": model})
    else:
        yield from (
            {"row": row, "pieces": []} for _, row in islice(read_rows(table, None, account), table.rows)
        )
        yield {"notes": list(account.lines().values())}
