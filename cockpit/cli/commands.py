"""The parser, with every command."""

from typing import Annotated

import typer

from cockpit.cli import (
    changes,
    chat,
    checks,
    collect,
    doctor,
    env,
    export,
    many,
    runs,
    scoring,
    training,
    using,
)
from cockpit.cli.app import open_app
from cockpit.cli.help import ByPurpose
from cockpit.cli.options import Assignments
from cockpit.cli.output import has_terminal, say
from cockpit.errors import InputError

app = typer.Typer(
    cls=ByPurpose,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (training, changes, checks, runs, many, scoring, collect, chat, using, export, doctor):
    app.add_typer(module.commands)
app.add_typer(env.commands, name="env")


@app.callback(invoke_without_command=True)
def cockpit(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Post-train language models from the terminal. With no command, opens the app."""
    if version:
        from importlib import metadata

        say(f"cockpit {metadata.version('training-cockpit')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        raise InputError("The app needs a terminal.", "For the commands, see: cockpit --help")


@app.command()
def demo(assignments: Assignments = None) -> None:
    """Watch a small model learn to route support tickets."""
    if has_terminal():
        open_app(training.start_job("demo", assignments, None))
    else:
        training.train("demo", assignments)
