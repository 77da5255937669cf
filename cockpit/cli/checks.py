"""Commands that look at a job or its data before a run."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from cockpit.cli.options import AsJson, Assignments, JobName
from cockpit.cli.output import say, say_json, say_styled, tell
from cockpit.errors import InputError

commands = typer.Typer()

_SHOWN_ROWS = 3


@commands.command()
def check(
    job: JobName,
    assignments: Assignments = None,
    as_json: AsJson = False,
    quick: Annotated[bool, typer.Option("--quick", help="Load no weights, so sample nothing.")] = False,
) -> None:
    """Try a job before launch. Shows its rows, whether it fits and, in RL, whether there is a signal."""
    from cockpit.preflight.check import plan_job
    from cockpit.preflight.full import preflight
    from cockpit.preflight.signal import can_sample, with_signal
    from cockpit.preflight.wording import findings_text
    from cockpit.spec.jobfile import find_job, load_job

    find_job(job)
    try:
        plan = plan_job(load_job(job, assignments or []))
        found = preflight(plan)
        if not quick and can_sample(plan, found):
            tell("Sampling the starting model, for up to a few minutes. --quick skips this.")
            found = with_signal(plan, found)
    except InputError as error:
        found = {"problems": [{"key": error.key or "job", "message": str(error)}]}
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

    rows = _rows(source, assignments or [], model)
    for number, found in enumerate(rows if as_json else islice(rows, _SHOWN_ROWS), 1):
        if as_json:
            say_json(found["row"])
            continue
        say(f"--- row {number} ---")
        for pieces in found["pieces"]:
            say_styled(row_text(pieces))
        if not found["pieces"]:
            say(json.dumps(found["row"], indent=2, ensure_ascii=False))
    if not as_json:
        tell(f"{_SHOWN_ROWS} rows at most are shown. For counts and lengths: cockpit check JOB")


def _rows(source: str, assignments: list[str], model: str | None) -> Iterator[dict[str, Any]]:
    from cockpit.data.reading import Dropped, read_rows
    from cockpit.preflight.child import ask
    from cockpit.spec.job import Data
    from cockpit.spec.paths import anchor_paths
    from cockpit.spec.table import validate
    from cockpit.spec.values import parse_assignment, set_value

    values = {"data": [{"source": source, "stream": True}]}
    for assignment in assignments:
        set_value(values, *parse_assignment(f"data.0.{assignment}"))
    anchor_paths(values, Path.cwd())
    table, dropped = validate(Data, values["data"][0]), Dropped()
    if model:
        yield from islice(
            ask("cockpit.training.preview_process", {"data": table.model_dump(), "model": model}), table.rows
        )
    else:
        yield from (
            {"row": row, "pieces": []} for _, row in islice(read_rows(table, None, dropped), table.rows)
        )
    for line in dropped.lines().values():
        tell(line)
