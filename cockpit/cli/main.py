"""The `cockpit` command."""

import sys
from typing import Annotated

import typer

from cockpit.cli import chat, checks, doctor, env, export, many, runs, steering, training
from cockpit.cli.output import Assignments, has_terminal, say, tell
from cockpit.errors import CockpitError, InputError
from cockpit.runs.folder import Run

app = typer.Typer(
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (training, steering, checks, runs, many, chat, export, doctor):
    app.add_typer(module.commands)
app.add_typer(env.commands, name="env")


@app.callback(invoke_without_command=True)
def cockpit(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print it.")] = False
) -> None:
    """Post-train language models from the terminal. With no command, opens the app."""
    if version:
        from importlib import metadata

        say(f"cockpit {metadata.version('training-cockpit')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        if not has_terminal():
            raise InputError("The app needs a terminal.", "For the commands, see: cockpit --help")
        _open_app(None)


@app.command()
def demo(assignments: Assignments = None) -> None:
    """Teach a small model to route support tickets, and watch it learn."""
    if has_terminal():
        _open_app(training.start_job("demo", assignments, None))
    else:
        training.train("demo", assignments)


def main() -> None:
    try:
        app(prog_name="cockpit")
    except CockpitError as error:
        tell(str(error))
        sys.exit(error.exit_status)
    except OSError as error:
        tell(f"{error.filename or 'cockpit'}: {error.strerror}.")
        sys.exit(1)


def _open_app(run: Run | None) -> None:
    from cockpit.runs.store import live_runs
    from cockpit.ui.app import Cockpit

    Cockpit(run).run()
    if live := [run.name for run in live_runs()]:
        tell(
            f"Still going: {', '.join(live)}. Come back with: cockpit. Stop one with: cockpit stop {live[-1]}"
        )
