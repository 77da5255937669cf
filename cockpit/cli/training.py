"""Commands that start, steer and fork runs."""

import sys
import time
from collections.abc import Callable
from typing import Annotated, TypeVar

import typer

from cockpit.cli.options import Assignments, Detach, JobName, NewName, Now, RunName, Yes
from cockpit.cli.output import app_listener, line_listener, say, tell
from cockpit.errors import CockpitError, InputError
from cockpit.runs import controls
from cockpit.runs.controls import Control
from cockpit.runs.folder import Run
from cockpit.runs.state import Status
from cockpit.runs.store import find_run, run_named
from cockpit.text import plain

commands = typer.Typer()

Result = TypeVar("Result")


@commands.command()
def train(
    job: JobName,
    assignments: Assignments = None,
    name: NewName = None,
    detach: Detach = False,
    now: Now = False,
    foreground: Annotated[
        bool, typer.Option("--foreground", help="Train in this process, as under Slurm or in a container.")
    ] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run of this name, if there is one.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Start a run, or queue it if its device is busy, and follow it. Ctrl-C only stops following."""
    if resume and not name:
        raise InputError("--resume needs --name, to know which run is meant.")
    if foreground and detach:
        raise InputError("Give --foreground or --detach, not both.")
    if not (resume and name and (run := run_named(name))):
        follow_unless(detach, start_job(job, assignments, name, now, foreground))
        return
    from cockpit.config.jobfile import load_job
    from cockpit.launch import rerun, starting
    from cockpit.preflight.check import resolved

    written = load_job(job, assignments or [])
    changes = rerun.changes_to_resume_with(run, written, resolved(written))
    rerun.outwait_other_host(run)
    if run.state().status is Status.FINISHED and not any(key.startswith("train.steps=") for key in changes):
        say(f"{run.name} has already finished.")
        return
    asking_about_changes(
        lambda agreed: starting.resume(run, changes, now=now, agreed=agreed, foreground=foreground), yes
    )
    follow_unless(detach, run)


@commands.command()
def resume(
    run: RunName, assignments: Assignments = None, detach: Detach = False, now: Now = False, yes: Yes = False
) -> None:
    """Continue a run from its last checkpoint. train.steps=N extends one that has ended."""
    from cockpit.launch import starting

    found = find_run(run)
    asking_about_changes(
        lambda agreed: starting.resume(found, assignments or [], now=now, agreed=agreed), yes
    )
    follow_unless(detach, found)


@commands.command()
def pause(run: RunName) -> None:
    """Save a checkpoint after the current step and free the device."""
    found = find_run(run)
    controls.send(found, Control.PAUSE)
    _await_end(found)


@commands.command()
def stop(
    run: RunName,
    force: Annotated[
        bool, typer.Option("--force", help="Kill it, losing steps since its checkpoint.")
    ] = False,
) -> None:
    """End a run, or cancel a queued one. What it has learned is kept and scored."""
    found = find_run(run)
    if force:
        controls.kill(found)
    else:
        controls.send(found, Control.STOP)
    _await_end(found)


@commands.command()
def save(run: RunName) -> None:
    """Save a checkpoint after the current step. It is never pruned."""
    found = find_run(run)
    controls.send(found, Control.SAVE)
    _wait(found, lambda: Control.SAVE not in controls.pending(found))
    if Control.SAVE in controls.pending(found):
        raise CockpitError(f"{run} took no further step to save: it is {found.state().status}.")
    say(f"{run} saved a checkpoint at step {found.checkpoints.last_step() or found.state().step}.")


@commands.command()
def join(
    run: RunName,
    node: Annotated[int, typer.Option(min=1, help="This machine's number, from 1.")],
    wait: Annotated[int, typer.Option(min=0, help="Seconds to wait for the run to be started.")] = 0,
) -> None:
    """Lend this machine to a run with several nodes. It helps until the run pauses or ends."""
    from cockpit.training import torchrun

    deadline = time.monotonic() + wait
    while time.monotonic() < deadline and not ((found := run_named(run)) and found.is_alive()):
        time.sleep(0.5)
    tell(f"Joining {run}. Keep this command running, for instance in tmux.")
    torchrun.join(find_run(run), node, line_listener().started)


def start_job(
    job: str, assignments: list[str] | None, name: str | None, now: bool = False, foreground: bool = False
) -> Run:
    # Imported here, as elsewhere among the commands, so that those that only read start quickly.
    from cockpit import api

    started = api.train(job, assignments or [], name=name, now=now, wait=False, foreground=foreground)
    return find_run(started["name"])


def asking_about_changes(attempt: Callable[[bool], Result], yes: bool) -> Result:
    """Call `attempt`, telling it whether the user has agreed to go on with files that have changed."""
    from cockpit.runs.inputs import InputsChanged

    try:
        return attempt(yes)
    except InputsChanged as changed:
        if app_listener.get() or not sys.stdin.isatty():
            raise
        typer.confirm(f"{plain(changed.cause)} Go on?", abort=True, err=True)
        return attempt(True)


def follow_unless(detach: bool, run: Run) -> None:
    from cockpit.cli.follow import follow

    if detach:
        say(run.name)
    else:
        follow(run)


def _await_end(run: Run) -> None:
    _wait(run, lambda: False)
    state = run.state()
    if state.status is Status.FAILED:
        raise CockpitError(f"{run.name} {state.status}: {state.error}")
    say(f"{run.name} {state.status} at step {state.step}.")


def _wait(run: Run, is_done: Callable[[], bool]) -> None:
    tell(f"Waiting for {run.name}. Ctrl-C stops waiting; the request stands.")
    while run.is_alive() and not is_done():
        time.sleep(0.1)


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
        int | None, typer.Option(help="A checkpoint, or 0 for the start. Default: the run's model.")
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
