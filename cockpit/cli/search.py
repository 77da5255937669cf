"""Following a search from the shell, and showing how its trials did."""

import signal
import time
from contextlib import suppress

import typer

from cockpit.cli.output import app_listener, listening, say, say_table, tell
from cockpit.config.algorithms import LOSSES
from cockpit.runs.result import result_lines
from cockpit.runs.store import run_named
from cockpit.runs.summary import glance
from cockpit.search.folder import Search, SearchRecord, Trial, TrialOutcome
from cockpit.text import number, one_line


def follow_search(search: Search) -> None:
    if not app_listener.get():
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        _watch(search)
    except KeyboardInterrupt:
        advice = f"Follow it with: cockpit sweep {search.name}. To end it, add --budget 0."
        with suppress(OSError):  # After a hang-up there is no terminal to write to.
            tell(f"Detached: {search.name} goes on. {advice}")
        return
    record = search.read()
    say_table(_table(record))
    for trial in (trial for trial in record.trials if trial.cause):
        tell(f"{trial.run}: {trial.cause}")
    tell(record.ending or f"The search was interrupted. Its log is {search.log_file}")
    tell(f"To go on: cockpit sweep {search.name} --budget 1h")
    if not (record.winner and (run := run_named(record.winner))):
        raise typer.Exit(1)
    say(f"The winner is {run.name}.")
    if result := glance(run).result:
        say("\n".join(result_lines(result)))


def _watch(search: Search) -> None:
    told = {trial.run for trial in search.read().trials if trial.outcome is not TrialOutcome.OPEN}
    with listening() as listener:
        while search.is_alive():
            record = search.read()
            for trial in record.trials:
                if trial.outcome is not TrialOutcome.OPEN and trial.run not in told:
                    told.add(trial.run)
                    settings = " ".join(record.assignments(trial.point))
                    listener.note(f"{trial.run} {_outcome(trial)}: {settings}")
            names = [trial.run for trial in record.trials if trial.outcome is TrialOutcome.OPEN]
            end = time.strftime("%H:%M", time.localtime(search.deadline()))
            listener.status(
                f"training {', '.join(names)}; the budget ends at {end}" if names else "searching", None
            )
            time.sleep(0.5)


def _table(record: SearchRecord) -> list[list[str]]:
    """Return the trials with the best first. Their scores are not on the verdict's rows."""
    keys = [axis[0].partition("=")[0] for axis in record.axes]
    rows = [["run", "outcome", record.score, *keys]]
    for trial in sorted(record.trials, key=lambda trial: trial.rank, reverse=True):
        value = "" if trial.value is None else number(trial.value * (-1 if record.score in LOSSES else 1))
        values = (one_line(one.partition("=")[2], 40) for one in record.assignments(trial.point))
        rows.append([trial.run, _outcome(trial), value, *values])
    return rows


def _outcome(trial: Trial) -> str:
    if trial.outcome is TrialOutcome.PRUNED:
        return f"pruned at step {trial.step}"
    return "unfinished" if trial.outcome is TrialOutcome.OPEN else trial.outcome
