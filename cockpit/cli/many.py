"""Commands for several runs at once, and for other tools' runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cockpit.cli.options import AsJson, Detach
from cockpit.cli.output import has_terminal, line_listener, say, say_json, say_table, tell
from cockpit.cli.quick import open_watch
from cockpit.errors import InputError
from cockpit.launch import queue
from cockpit.runs.folder import Run
from cockpit.runs.records import jsonable
from cockpit.runs.store import find_run
from cockpit.runs.summary import summarize

if TYPE_CHECKING:
    from cockpit.search.folder import Search

commands = typer.Typer()


@commands.command("queue")
def show_queue(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="A queued run to move.")] = None,
    to: Annotated[int, typer.Option(min=1, help="Its new place.")] = 1,
) -> None:
    """List the waiting runs in order, or move one. `cockpit stop RUN` cancels one."""
    if run:
        queue.move(find_run(run), to)
    if names := queue.waiting():
        say_table([[str(place), name] for place, name in enumerate(names, 1)])
    else:
        tell("No run is waiting.")


@commands.command()
def sweep(
    job: Annotated[str, typer.Argument(metavar="JOB", help="A job, or the name of a search to go on with.")],
    assignments: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=A,B]...", help="Such as train.seed=1,2,3.")
    ] = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Search for this long, such as 2h, and stop losers early."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="The runs are called NAME-1, NAME-2, …")] = None,
    detach: Detach = False,
) -> None:
    """Try a grid of settings and rank the runs, or search for the best within a time."""
    from cockpit.cli.follow import follow_all
    from cockpit.preflight.sweep import start_sweep

    assignments = assignments or []
    if search := _search(job, assignments, budget, name):
        from cockpit.cli.search import follow_search

        if detach:
            say(search.name)
        else:
            follow_search(search)
        return
    runs = start_sweep(job, assignments, name)
    tell(f"Queued {len(runs)} runs. To rank them: cockpit compare {' '.join(run.name for run in runs)}")
    if detach:
        say("\n".join(run.name for run in runs))
    elif follow_all(runs):
        _rank(runs, as_json=False)
        raise typer.Exit(1 if any(run.state().error for run in runs) else 0)


@commands.command()
def compare(runs: Annotated[list[str], typer.Argument(metavar="RUN")], as_json: AsJson = False) -> None:
    """Rank runs, with the settings in which they differ."""
    _rank([find_run(name) for name in dict.fromkeys(runs)], as_json)


@commands.command()
def watch(
    path: Annotated[Path, typer.Argument(help="A trainer_state.json, a Trainer's folder, or JSON Lines.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the latest values, and exit.")] = False,
) -> None:
    """Chart another tool's metrics, live."""
    if has_terminal() and not as_json:
        open_watch(path)
        return
    from cockpit.runs.external_logs import ForeignLog
    from cockpit.runs.series import History

    log, history = ForeignLog(path), History()
    while not log.is_read:
        history.add(log.read()[0])
    if not history:
        raise InputError(f"{path} holds no metrics.", log.why_empty)
    if log.skipped:
        tell(f"Lines that hold no step were skipped: {log.skipped:,}.")
    latest = {name: series.latest for name, series in history.items()}
    say_json(jsonable({"step": history.last_step} | latest))


def _search(job: str, assignments: list[str], budget: str | None, name: str | None) -> "Search | None":
    """Return the search that the words start or name, or None if they ask for a grid."""
    from cockpit.search.folder import search_named
    from cockpit.search.starting import go_on, seconds_in, start_search

    if not (assignments or name or Path(job).is_file()) and (search := search_named(job)):
        if budget is not None:
            go_on(search, seconds_in(budget))
        return search
    if budget is None:
        return None
    search = start_search(job, assignments, name, seconds_in(budget), line_listener())
    keys = ", ".join(axis[0].partition("=")[0] for axis in search.read().axes)
    tell(f"Started {search.name}, which varies {keys}.")
    return search


def _rank(runs: list[Run], as_json: bool) -> None:
    from cockpit.evaluation.ranking import against_leader, conclusion
    from cockpit.evaluation.run_table import caveat, comparison, ranked

    summaries = ranked([summarize(run) for run in runs])
    standings = against_leader(summaries)
    if as_json:
        say_json([s.as_json() | {"against_leader": standings.get(s.run.name)} for s in summaries], indent=2)
        return
    say_table(comparison(summaries, standings))
    for remark in filter(None, [conclusion(standings), caveat(summaries)]):
        tell(remark)
