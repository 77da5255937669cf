"""A process that runs the user's code for its owner, and the fork server that starts such workers."""

import atexit
import faulthandler
import fcntl
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import time
import traceback
import zlib
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import IO, Any
from weakref import WeakSet

from cockpit.children import exit_process
from cockpit.data import user_imports
from cockpit.errors import CockpitError

SHOW_STACK = signal.SIGURG
"""Makes a worker write where it is into its dump."""

_SECONDS_TO_END = 5
private_ends = WeakSet[Any]()
"""Of connections. A forked process closes them, or the other end would never see its peer go."""


def serve_forks(owner: socket.socket, code: object) -> None:
    """Until the owner has gone, however it went. Then it ends all that the workers have started."""
    os.setsid()
    atexit._clear()  # those are the owner's to run
    private_ends.add(owner)
    workers, context = [], multiprocessing.get_context("fork")
    with tempfile.TemporaryFile() as locks:
        while descriptors := socket.recv_fds(owner, 1, 2)[1]:
            workers.append(context.Process(target=_work, args=[code, locks, *descriptors]))
            workers[-1].start()
            for descriptor in descriptors:
                os.close(descriptor)
    deadline = time.monotonic() + _SECONDS_TO_END
    while any(worker.is_alive() for worker in workers) and time.monotonic() < deadline:
        time.sleep(0.005)
    os.killpg(0, signal.SIGKILL)


def _work(code: object, locks: IO[bytes], descriptor: int, dump: int) -> None:
    owner = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    private_ends.add(owner)
    faulthandler.enable(dump)
    faulthandler.register(SHOW_STACK, dump)
    _use_one_thread()
    _lock_overwritten_files(locks)
    with suppress(EOFError, OSError):
        owner.send(os.getpid())
        while True:
            function, arguments = owner.recv()
            result, failure, known = None, None, set(user_imports.seen_files)
            try:
                result = function(code, *arguments)
            except CockpitError as error:
                failure = error.cause, error.remedy, traceback.format_exc()
            fcntl.lockf(locks, fcntl.LOCK_UN)
            owner.send((result, failure, user_imports.seen_files - known))
    exit_process(0)


def _lock_overwritten_files(locks: IO[bytes]) -> None:
    """Calls that write the same file, as to run a model's code from it, take turns from there on.

    Each path stands for one byte of `locks`, which is held until the call returns.
    """
    worker = os.getpid()

    def on_event(event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(details[0], int) and details[2] & os.O_TRUNC:
            path = os.path.realpath(os.fsencode(details[0]))
            if os.getpid() == worker and not path.startswith(b"/dev/null"):
                with suppress(OSError):  # the kernel refuses a lock that would never be granted
                    fcntl.lockf(locks, fcntl.LOCK_EX, 1, zlib.crc32(path))

    sys.addaudithook(on_event)


def _use_one_thread() -> None:
    """OpenMP's threads do not survive a fork, and it would wait for them for ever."""
    from threadpoolctl import threadpool_limits

    os.environ["OMP_NUM_THREADS"] = "1"
    threadpool_limits(1)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def _close_private_ends() -> None:
    for connection in list(private_ends):
        connection.close()


os.register_at_fork(after_in_child=_close_private_ends)
