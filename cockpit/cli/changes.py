"""Commands that steer and fork a run."""

import time
from typing import Annotated

import typer

from cockpit.cli.options import Assignments, Detach, NewName, Now, RunName, Yes
from cockpit.cli.output import say
from cockpit.cli.training import asking_about_changes, follow_unless
from cockpit.runs.store import find_run

commands = typer.Typer()


@commands.command("set")
def set_values(
    run: RunName,
    assignments: Annotated[list[str], typer.Argument(metavar="KEY=VALUE...", help="Such as rl.beta=0.1.")],
) -> None:
    """Steer a run from its next step. Learning rate, KL weight, temperature, weights and steps can change."""
    from cockpit.runs.steering import await_outcome, steer

    found, since = find_run(run), time.time()
    say(await_outcome(found, steer(found, assignments), since))


@commands.command()
def fork(
    run: RunName,
    assignments: Assignments = None,
    step: Annotated[
        int | None, typer.Option(help="A checkpoint, or 0 for the start. Default: the last.")
    ] = None,
    name: NewName = None,
    detach: Detach = False,
    now: Now = False,
    yes: Yes = False,
) -> None:
    """Branch from a checkpoint with other settings, and follow it."""
    from cockpit.preflight.check import check_and_fork

    parent = find_run(run)
    forked = asking_about_changes(
        lambda agreed: check_and_fork(parent, step, assignments or [], name, now, agreed), yes
    )
    follow_unless(detach, forked)
