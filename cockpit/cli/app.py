"""Opening the app from the shell."""

from pathlib import Path

from cockpit.cli.output import tell
from cockpit.imports import importing
from cockpit.runs.folder import Run
from cockpit.runs.store import live_runs


def open_app(run: Run | None) -> None:
    with importing():
        from cockpit.ui.app import Cockpit

    Cockpit(run).run()
    if live := [run.name for run in live_runs()]:
        tell(
            f"Still going: {', '.join(live)}. Come back with: cockpit. Stop one with: cockpit stop {live[-1]}"
        )


def open_watch(path: Path) -> None:
    with importing():
        from cockpit.runs.external_logs import ForeignLog
        from cockpit.ui.watch import Watch

    Watch(ForeignLog(path)).run()
