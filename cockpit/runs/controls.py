"""Requests to a live trainer. Each is a file, which the trainer removes once it has acted."""

import os
import signal
from enum import StrEnum
from pathlib import Path

from cockpit.errors import InputError
from cockpit.runs import lock
from cockpit.runs.folder import Run
from cockpit.runs.state import Status


class Control(StrEnum):
    PAUSE = "pause"
    SAVE = "save"
    STOP = "stop"


def send(run: Run, request: Control) -> None:
    _require_live(run, request)
    leave(run, request)


def leave(run: Run, request: Control) -> None:
    _file(run, request).touch()


def pending(run: Run) -> set[Control]:
    return {request for request in Control if _file(run, request).exists()}


def requested_end(requests: set[Control]) -> Status | None:
    if Control.STOP in requests:
        return Status.STOPPED
    return Status.PAUSED if Control.PAUSE in requests else None


def clear(run: Run, *requests: Control) -> None:
    for request in requests:
        _file(run, request).unlink(missing_ok=True)


def kill(run: Run) -> None:
    """End a trainer that no longer answers. The steps since its last checkpoint are lost."""
    _require_live(run, Control.STOP)
    if not (pid := run.state().pid):
        raise InputError(f"{run.name} has only just been started.", "Try again.")
    if not lock.is_open_in(run.folder, pid):
        raise InputError(
            f"{run.name} is not trained by a process of yours on this machine, so nothing was killed.",
            "Give this command where it runs. Without --force it can be stopped from anywhere.",
        )
    if run.is_script() or os.getpgid(pid) != pid:
        os.kill(pid, signal.SIGKILL)
    else:
        os.killpg(pid, signal.SIGKILL)


def _require_live(run: Run, request: Control) -> None:
    status = run.state().status
    if not status.is_live:
        raise InputError(f"Cannot {request} {run.name}: it is not running ({status}).")


def _file(run: Run, request: Control) -> Path:
    return run.folder / f"{request}.request"
