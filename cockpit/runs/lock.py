"""The OS lock that says whether a run is alive. The kernel frees it however the trainer ends."""

import errno
import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from cockpit.errors import InputError

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def is_held(folder: Path) -> bool | None:
    """Return whether a run's lock is held, or None on a file system without locks."""
    try:
        with (folder / "lock").open("rb") as file:
            return False if _lock(file, fcntl.LOCK_SH | fcntl.LOCK_NB) else None
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False


def is_open_in(folder: Path, pid: int) -> bool:
    """Return whether the process `pid` has the run's lock open.

    A pid from another host or container, which shares the folder, means some other process here.
    """
    import psutil  # The commands that only list runs are spared this import.

    try:
        return str((folder / "lock").resolve()) in {file.path for file in psutil.Process(pid).open_files()}
    except psutil.Error:
        return False


@contextmanager
def hold(folder: Path, remedy: str = "") -> Iterator[int]:
    """Hold a run's lock, and yield its descriptor. A child that inherits it keeps the lock afterwards."""
    with (folder / "lock").open("ab") as file:
        for _ in range(50):  # Watchers hold the lock for an instant, to see whether it is free.
            try:
                _lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(0.01)
        else:
            raise InputError(f"{folder.name} is running.", remedy)
        yield file.fileno()


@contextmanager
def in_turn(file: Path) -> Iterator[None]:
    """Hold a lock file, after waiting for whoever else is making a change under it."""
    with file.open("ab") as opened:
        _lock(opened, fcntl.LOCK_EX)
        yield


def _lock(file: IO[bytes], operation: int) -> bool:
    """Lock the file, and return whether the file system has locks."""
    try:
        fcntl.flock(file, operation)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return False
    return True
