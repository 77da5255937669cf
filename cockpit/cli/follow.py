"""Following a run from the shell, with a progress bar."""

import signal
import time
from collections.abc import Sequence
from contextlib import suppress

import typer
from rich.progress import Progress, TextColumn

from cockpit.alerts.remedies import alert_line
from cockpit.cli.output import app_listener, bar_columns, progress_console, say, tell
from cockpit.errors import CockpitError
from cockpit.runs.folder import UNFINISHED_EVAL, Run
from cockpit.runs.result import result_lines
from cockpit.runs.result_tables import counts_line
from cockpit.runs.state import Phase, Status
from cockpit.runs.summary import Summary, summarize
from cockpit.text import duration, number, one_line


def follow_all(runs: Sequence[Run]) -> bool:
    """Follow each run in turn. Return True once all have ended, or False if the user leaves first."""
    if not app_listener.get():
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        for run in runs:
            _watch(run)
    except KeyboardInterrupt:
        advice = f"Watch it with: cockpit. Stop it with: cockpit stop {run.name}"
        with suppress(OSError):  # After a hang-up there is no terminal to write to.
            tell(f"Detached: {run.name} goes on. {advice}")
        return False
    return True


def follow(run: Run) -> None:
    if not follow_all([run]):
        return
    summary = summarize(run)
    state = summary.state
    if unfinished := state.notes.get(UNFINISHED_EVAL):
        advice = f"{run.name} is {state.status}, as before. See: cockpit logs {run.name}"
        raise CockpitError(unfinished, advice)
    say(f"{run.name} {state.status} at step {summary.steps}.")
    if summary.result:
        say("\n".join(result_lines(summary.result)))
        if counts := counts_line(summary.result):
            say(counts)
        if summary.result["after"] is not None:
            tell(f"The whole result: cockpit result {run.name}")
    if summary.earlier_lines:
        tell(f"The earlier result is kept. {summary.earlier_lines[-1]}")
    if state.error:
        tell(f"{state.error}\nThe log: cockpit logs {run.name}")
        raise typer.Exit(1)
    if state.status is Status.PAUSED:
        tell(f"Continue with: cockpit resume {run.name}")
    elif state.step:
        tell(f"Talk to it with: cockpit chat {run.name}")


def _watch(run: Run) -> None:
    console = progress_console()
    columns = (*bar_columns(), TextColumn("{task.fields[more]}"))
    told, rung = set[str](), set[tuple[str, int]]()
    with Progress(*columns, console=console, transient=True, auto_refresh=False) as bar:
        task = bar.add_task(run.name, total=1, more="", visible=console.is_terminal)
        while True:
            summary = summarize(run)
            state = summary.state
            doing, figures = _describe(summary)
            lines = [note for topic, note in state.notes.items() if topic != UNFINISHED_EVAL]
            if state.status.is_live and not console.is_terminal:
                lines.append(f"{doing} {figures}".strip())
            for line in lines:
                if line not in told:
                    tell(line)
            told = set(lines)
            for alert in summary.alerts:
                if alert.active and (alert.kind, alert.step) not in rung:
                    rung.add((alert.kind, alert.step))
                    tell(f"! {alert_line(alert, summary)}")
                    console.bell()
            if not state.status.is_live:
                return
            bar.update(task, description=doing, completed=state.progress or 0, more=figures, refresh=True)
            time.sleep(0.25)


def _describe(summary: Summary) -> tuple[str, str]:
    state = summary.state
    doing = one_line(f"{summary.run.name} {summary.doing} {state.activity}")
    if state.status is Status.QUEUED:
        return doing, "" if state.activity else "until its device is free"
    if state.phase is not Phase.TRAINING:
        return doing, ""
    latest = next(iter(summary.run.metrics.at(state.step)), {})
    names = ("reward", "kl") if "reward" in latest else ("loss",)
    figures = [f"{name} {number(float(latest[name]))}" for name in names if name in latest]
    if state.seconds_left:
        figures.append(f"{duration(state.seconds_left)} left")
    return doing, "  ".join([summary.steps, *figures])
