"""The entry point. The app alone needs no parser and no commands, which spares it their imports."""

import sys

from cockpit.cli.output import has_terminal, tell
from cockpit.errors import CockpitError
from cockpit.imports import importing
from cockpit.runs.folder import Run
from cockpit.runs.store import live_runs


def main() -> None:
    try:
        if len(sys.argv) == 1 and has_terminal():
            open_app(None)
        else:
            with importing():
                from cockpit.cli.commands import app
            app(prog_name="cockpit")
    except CockpitError as error:
        tell(str(error))
        sys.exit(error.exit_status)
    except OSError as error:
        tell(f"{error.filename or 'cockpit'}: {error.strerror}.")
        sys.exit(1)


def open_app(run: Run | None) -> None:
    with importing():
        from cockpit.ui.app import Cockpit

    Cockpit(run).run()
    if live := [run.name for run in live_runs()]:
        tell(
            f"Still going: {', '.join(live)}. Come back with: cockpit. Stop one with: cockpit stop {live[-1]}"
        )
