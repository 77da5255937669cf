"""The commands that open at once, since they need no parser: the app, `watch` and `runs`."""

from pathlib import Path
from typing import TYPE_CHECKING

from cockpit.cli.output import say, tell
from cockpit.imports import importing
from cockpit.runs.folder import Run
from cockpit.runs.store import all_runs, live_runs

if TYPE_CHECKING:
    from cockpit.ui.commands import RunCommand


def open_app(run: Run | None, run_command: "RunCommand") -> None:
    with importing():
        from cockpit.ui.app import Cockpit

    Cockpit(run, run_command).run()
    if live := [run.name for run in live_runs()]:
        tell(
            f"Still going: {', '.join(live)}. Come back with: cockpit. Stop one with: cockpit stop {live[-1]}"
        )


def open_watch(path: Path) -> None:
    with importing():
        from cockpit.runs.external_logs import ForeignLog
        from cockpit.ui.watch import Watch

    Watch(ForeignLog(path)).run()


def list_runs() -> None:
    """Each row as it is read, so that a long list starts at once."""
    from cockpit.runs.summary import glance, sparkline

    if not (found := all_runs()):
        tell("There are no runs yet. Start one with: cockpit demo")
        return
    row = f"{{:{max(4, *(len(run.name) for run in found))}}}  {{:11}}  {{:11}}  {{:12}}  {{}}".format
    say(row("NAME", "STATUS", "STEP", "TREND", "HELD OUT"))
    for s in map(glance, found):
        say(row(s.run.name, s.state.status, s.steps, sparkline(s.run, 12), s.scores).rstrip())
