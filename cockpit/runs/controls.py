"""Requests to a live trainer. Each is a file, which the trainer removes once it has acted."""

import os
import signal
from enum import StrEnum
from pathlib import Path

from cockpit.errors import InputError
from cockpit.runs import lock
from cockpit.runs.folder import Run
from cockpit.runs.state import Status


class Request(StrEnum):
    PAUSE = "pause"
    SAVE = "save"
    STOP = "stop"


def send(run: Run, request: Request) -> None:
    _require_live(run, request)
    leave(run, request)


def leave(run: Run, request: Request) -> None:
    _file(run, request).touch()


def pending(run: Run) -> set[Request]:
    return {request for request in Request if _file(run, request).exists()}


def requested_end(requests: set[Request]) -> Status | None:
    return (
        Status.STOPPED if Request.STOP in requests else Status.PAUSED if Request.PAUSE in requests else None
    )


def clear(run: Run, *requests: Request) -> None:
    for request in requests:
        _file(run, request).unlink(missing_ok=True)


def kill(run: Run) -> None:
    """End a trainer that no longer answers. The steps since its last checkpoint are lost."""
    _require_live(run, Request.STOP)
    if not (pid := run.state().pid):
        raise InputError(f"{run.name} has only just been started.", "Try again.")
    if not lock.is_open_in(run.folder, pid):
        raise InputError(
            f"{run.name} is not trained by a process of yours on this machine, so nothing was killed.",
            "Give this command where it runs. Without --force it can be stopped from anywhere.",
        )
    (os.kill if run.is_script() or os.getpgid(pid) != pid else os.killpg)(pid, signal.SIGKILL)


def _require_live(run: Run, request: Request) -> None:
    status = run.state().status
    if not status.is_live:
        raise InputError(f"Cannot {request} {run.name}: it is not running ({status}).")


def _file(run: Run, request: Request) -> Path:
    return run.folder / f"{request}.request"
