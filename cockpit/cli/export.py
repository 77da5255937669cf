"""Export from the shell."""

from pathlib import Path
from typing import Annotated

import typer

from cockpit.cli.options import Yes
from cockpit.cli.output import say, tell
from cockpit.cli.training import asking_about_changes
from cockpit.export.request import Form

commands = typer.Typer()


@commands.command()
def export(
    run: Annotated[str, typer.Argument(metavar="RUN[@STEP]", help="A run, or one of its checkpoints.")],
    form: Annotated[Form, typer.Option("--as", help="The adapter alone, the whole model, or GGUF.")],
    to: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    push: Annotated[str | None, typer.Option(metavar="REPO", help="Also push it to the Hub.")] = None,
    public: Annotated[bool, typer.Option("--public", help="Default: the push is private.")] = False,
    yes: Yes = False,
) -> None:
    """Write a run's model for use elsewhere, and try it."""
    from cockpit import api

    told: list[str] = []

    def status(doing: str, _: float | None) -> None:
        if told[-1:] != [doing]:
            told.append(doing)
            tell(doing)

    listener = api.Listener(status, note=say)
    asking_about_changes(
        lambda agreed: api.export(run, form, to, push=push, public=public, yes=agreed, listener=listener), yes
    )
