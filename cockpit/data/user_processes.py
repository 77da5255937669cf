"""The user's code in worker processes. Calls can then wait side by side, each with its own global state.

Threads would share that state, and could use no signals. Workers are forked on demand from a fork server,
which is a copy of this process as it was just after loading the code.
"""

import fcntl
import multiprocessing
import os
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Generic, TypeVar

import psutil

from cockpit.data import user_imports
from cockpit.data.user_worker import SHOW_STACK, private_ends, serve_forks
from cockpit.errors import CockpitError
from cockpit.runs.crash import crash_in

Code = TypeVar("Code")
Result = TypeVar("Result")

_busy: set["_Worker"] = set()
_starting = threading.Lock()


class UserProcesses(Generic[Code]):
    def __init__(
        self, load: Callable[[], Code], workers: Callable[[Code], int], suspects: dict[str, Any]
    ) -> None:
        """`workers` says how many the code may need. `suspects` is the part of a job that names it."""
        threads, files = set(threading.enumerate()), _open_files()
        self.code, self._suspects = load(), suspects
        self._most = most = workers(self.code)
        self._workers: dict[int, _Worker] = {}
        self._lock, self._turn, self._has_worked = threading.Lock(), threading.Lock(), False
        self.why_alone: str | None = None
        """Why calls take turns after all."""
        if most and set(threading.enumerate()) - threads:
            self.why_alone = "it starts a thread as it loads"
        elif most and _stay_open(_open_files() - files):
            self.why_alone = "it opens a file, a connection or a GPU as it loads"
        self._stays_here = not most or self.why_alone is not None
        self._server = _ForkServer(self.code) if most else None

    @property
    def is_concurrent(self) -> bool:
        return not (self._stays_here or self.why_alone)

    def call(self, slot: int, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(code, *arguments)`, in the worker of this slot if the code allows. From any thread."""
        if self._stays_here:
            with self._turn:
                return function(self.code, *arguments)
        try:
            result = self.call_in_worker(0 if self.why_alone else slot, function, *arguments)
        except CockpitError as error:
            if self._has_worked or "CUDA" not in error.cause:
                raise
            # A fork cannot use a GPU that its parent has used.
            self._stays_here, self.why_alone = True, "it uses the GPU"
            return self.call(slot, function, *arguments)
        self._has_worked = True
        return result

    def call_in_worker(self, slot: int, function: Callable[..., Result], *arguments: Any) -> Result:
        with self._lock:
            assert self._server
            if slot not in self._workers:
                self._workers[slot] = self._server.fork()
        return self._workers[slot].call(function, arguments, self._suspects)

    def limit_to_what_fits(self) -> None:
        """Once the first worker has loaded whatever the code loads late."""
        if self.is_concurrent:
            memory, uses_gpu = self.call(0, _holdings)
            if uses_gpu or memory * self._most > psutil.virtual_memory().total / 4:
                self.why_alone = "it uses the GPU" if uses_gpu else "copies of it would take too much memory"

    def close(self) -> None:
        with self._lock:
            server, self._server = self._server, None
            for worker in self._workers.values():
                worker.close()
        if server:
            server.close()


class _Worker:
    def __init__(self, connection: Connection, dump: Any) -> None:
        self._connection, self._dump, self._lock = connection, dump, threading.Lock()
        self.pid = 0

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...], suspects: dict[str, Any]) -> Any:
        with self._lock:
            try:
                self.pid = self.pid or self._connection.recv()
                with _starting:
                    _wait_for_a_core()
                    self._connection.send((function, arguments))
                    _busy.add(self)
                result, failure, imported = self._connection.recv()
            except (EOFError, OSError):
                raise self._crash(suspects) from None
            finally:
                _busy.discard(self)
        user_imports.seen_files.update(imported)
        if failure:
            error = CockpitError(*failure[:2])
            error.add_note(failure[2])  # the traceback, for the log
            raise error
        return result

    def close(self) -> None:
        self._connection.close()
        self._dump.close()

    def dumped(self) -> str:
        size = os.fstat(self._dump.fileno()).st_size
        return os.pread(self._dump.fileno(), size, 0).decode(errors="replace")

    def _crash(self, suspects: dict[str, Any]) -> CockpitError:
        dump = self.dumped()
        error = crash_in(dump, suspects) or CockpitError(
            f"A process that ran the job's {next(iter(suspects))} code has ended without a word.",
            "It may have run out of memory. A run can be resumed.",
        )
        error.add_note(dump)
        return error


class _ForkServer:
    def __init__(self, code: object) -> None:
        self._socket, theirs = socket.socketpair()
        private_ends.add(self._socket)
        sys.stdout.flush()
        if not (pid := os.fork()):
            try:
                serve_forks(theirs, code)
            finally:
                os._exit(1)
        self._pid = pid
        theirs.close()

    def fork(self) -> _Worker:
        (ours, theirs), dump = multiprocessing.Pipe(), tempfile.TemporaryFile()  # noqa: SIM115
        private_ends.add(ours)
        with theirs, suppress(OSError):  # if the server has gone, the first call says so
            socket.send_fds(self._socket, [b"."], [theirs.fileno(), dump.fileno()])
        return _Worker(ours, dump)

    def close(self) -> None:
        self._socket.close()
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)


def busy_stack() -> str:
    """Where one of the workers is, if any is in a call."""
    for worker in list(_busy)[:1]:
        with suppress(OSError, ValueError):  # it has just ended
            earlier = len(worker.dumped())
            os.kill(worker.pid, SHOW_STACK)
            time.sleep(0.2)
            return worker.dumped()[earlier:]
    return ""


def _wait_for_a_core() -> None:
    """Any number of calls may wait at once. More that compute would only run into their own time limits."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 0
    while cores and sum(_is_computing(str(worker.pid)) for worker in list(_busy)) >= cores:
        time.sleep(0.0005)


def _is_computing(pid: str) -> bool:
    """Itself or any descendant. psutil would read every process on the machine to find those."""
    with suppress(OSError):
        folder = Path("/proc", pid, "task", pid)
        is_running = (folder / "stat").read_bytes().rpartition(b") ")[2].startswith(b"R")
        return is_running or any(map(_is_computing, (folder / "children").read_text().split()))
    return False


def _holdings(_: object) -> tuple[int, bool]:
    torch = sys.modules.get("torch")
    return psutil.Process().memory_full_info().uss, bool(torch and torch.cuda.is_initialized())


def _open_files() -> set[tuple[int, int]]:
    """Those that workers could not share. They may all write to a log."""
    found = set()
    for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        with suppress(OSError):
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY:
                found.add((descriptor, os.fstat(descriptor).st_ino))
    return found


def _stay_open(files: set[tuple[int, int]]) -> bool:
    """Another thread may have had one open for a moment."""
    time.sleep(0.1 if files else 0)
    return bool(files & _open_files())
