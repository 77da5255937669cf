"""The entry point. The app alone needs no parser and no commands, which spares it their imports."""

import sys

from cockpit.cli.app import open_app
from cockpit.cli.output import has_terminal, tell
from cockpit.errors import CockpitError
from cockpit.imports import importing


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
