"""The processes that run the user's code: a host that loads it, and workers that are copies of the host.

The host forks a fork server just after loading, so every worker begins with the globals of that moment.
"""

import atexit
import faulthandler
import fcntl
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import IO, Any, NoReturn
from weakref import WeakSet

from cockpit.errors import CockpitError
from cockpit.runs.signals import exit_process, on_pausing_signals
from cockpit.text import without_secrets
from cockpit.usercode import imports

SHOW_STACK = signal.SIGURG
"""This signal makes a worker write its stack into its dump."""

_SECONDS_TO_END = 5
private_ends = WeakSet[Any]()
"""The connection ends that a forked process closes, or the other end would never see its peer go."""


@dataclass
class CallResult:
    value: Any
    error: CockpitError | None
    imported: set[str]
    """The files that the user's code has imported during the call."""
    folders: set[str]
    """The folders that it has added to `sys.path` during the call."""


class Host:
    """What a call is given in place of the code, until that has been loaded."""

    def __init__(self, requests: socket.socket) -> None:
        self.code: Any = self
        self._requests = requests
        self._fork_server = 0

    def load(self, load: Callable[[], Any], may_fork: bool) -> str | None:
        """Return why the code cannot be copied into workers, if it cannot."""
        threads, files = set(threading.enumerate()), _open_files()
        self.code = load()
        if not may_fork:
            return None
        if set(threading.enumerate()) - threads:
            return "it starts a thread as it loads"
        if _open_files() - files:
            return "it opens a file, a connection or a GPU as it loads"
        sys.stdout.flush()
        private_ends.discard(self._requests)
        if not (pid := os.fork()):
            try:
                _serve_forks(self._requests, self.code)
            finally:
                os._exit(0)
        self._fork_server = pid
        self._requests.close()
        return None

    def wait_for_workers(self) -> None:
        if self._fork_server:
            with suppress(ChildProcessError):
                os.waitpid(self._fork_server, 0)


def main() -> NoReturn:
    """Run the host. Its arguments are the descriptors of the requests for workers, the calls and the dump."""
    requests, calls, dump = map(int, sys.argv[1:])
    del sys.argv[1:]
    on_pausing_signals(lambda: None)  # A shutdown signals every process, and the trainer ends its step first.
    private_ends.add(opened := socket.socket(fileno=requests))
    opened.set_inheritable(False)
    os.register_at_fork(after_in_child=faulthandler.disable)
    host = Host(opened)
    _serve_calls(lambda: host.code, calls, dump, lambda: None)
    host.wait_for_workers()
    exit_process(0)


def _serve_forks(owner: socket.socket, code: object) -> None:
    """Start a worker for each request, until the owner has gone."""
    atexit._clear()  # The exit handlers are the host's to run.
    private_ends.add(owner)
    workers, context = [], multiprocessing.get_context("fork")
    with tempfile.TemporaryFile() as locks:
        while descriptors := socket.recv_fds(owner, 1, 2)[1]:
            workers.append(context.Process(target=_work, args=[code, locks, *descriptors]))
            workers[-1].start()
            for descriptor in descriptors:
                os.close(descriptor)
    deadline = time.monotonic() + _SECONDS_TO_END
    for worker in workers:
        worker.join(max(deadline - time.monotonic(), 0))


def _work(code: object, locks: IO[bytes], calls: int, dump: int) -> None:
    _use_one_thread()
    _lock_overwritten_files(locks)
    _serve_calls(lambda: code, calls, dump, lambda: fcntl.lockf(locks, fcntl.LOCK_UN))
    exit_process(0)


def _serve_calls(code: Callable[[], Any], calls: int, dump: int, after_call: Callable[[], object]) -> None:
    os.set_inheritable(calls, False)
    private_ends.add(owner := Connection(calls))
    faulthandler.enable(dump)
    faulthandler.register(SHOW_STACK, dump)
    with suppress(EOFError, ConnectionError):
        owner.send(os.getpid())
        while True:
            function, arguments = owner.recv()
            result = CallResult(None, None, set(), set())
            known_files, known_folders = set(imports.seen_files), set(sys.path)
            try:
                result.value = function(code(), *arguments)
            except CockpitError as error:
                error.add_note(without_secrets(traceback.format_exc()))
                result.error = error
            after_call()
            result.imported = imports.seen_files - known_files
            result.folders = {str(folder) for folder in sys.path if folder not in known_folders}
            owner.send(result)


def holdings(_: object) -> tuple[int, bool]:
    """Return the bytes that this process has to itself, and whether it uses a GPU."""
    import psutil

    torch = sys.modules.get("torch")
    return psutil.Process().memory_full_info().uss, bool(torch and torch.cuda.is_initialized())


def _open_files() -> set[tuple[int, int]]:
    """Return the open files that workers could not share. They may all write to a log."""
    found = set()
    for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        with suppress(OSError):
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY:
                found.add((descriptor, os.fstat(descriptor).st_ino))
    return found


def _lock_overwritten_files(locks: IO[bytes]) -> None:
    """Make calls that write the same file, as to run a model's code from it, take turns from there on.

    Each path stands for one byte of `locks`, which is held until the call returns.
    """
    worker = os.getpid()

    def on_event(event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(details[0], int) and details[2] & os.O_TRUNC:
            path = os.path.realpath(os.fsencode(details[0]))
            if os.getpid() == worker and not path.startswith(b"/dev/null"):
                with suppress(OSError):  # The kernel refuses a lock that would never be granted.
                    fcntl.lockf(locks, fcntl.LOCK_EX, 1, zlib.crc32(path))

    sys.addaudithook(on_event)


def _use_one_thread() -> None:
    """Limit OpenMP to one thread. Its threads do not survive a fork, and it would wait for them for ever."""
    from threadpoolctl import threadpool_limits

    os.environ["OMP_NUM_THREADS"] = "1"
    threadpool_limits(1)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def _close_private_ends() -> None:
    for connection in list(private_ends):
        connection.close()


os.register_at_fork(after_in_child=_close_private_ends)
