"""The user's code in worker processes. Calls can then wait side by side, each with its own global state.

Threads would share that state, and could use no signals. Workers are forked on demand from a fork server,
which is a copy of this process as it was just after loading the code.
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
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, Generic, TypeVar
from weakref import WeakSet

import psutil

from cockpit.children import exit_process
from cockpit.data import user_imports
from cockpit.errors import CockpitError
from cockpit.runs.crash import crash_in

Code = TypeVar("Code")
Result = TypeVar("Result")

_SECONDS_TO_END = 5
_private = WeakSet[Any]()
"""Ends of connections. A forked process closes them, or the other end would never see its peer go."""


class UserProcesses(Generic[Code]):
    def __init__(
        self, load: Callable[[], Code], workers: Callable[[Code], int], suspects: dict[str, Any]
    ) -> None:
        """`workers` says how many the code may need. `suspects` is the part of a job that names it."""
        threads, files = set(threading.enumerate()), _open_files()
        self.code, self._suspects = load(), suspects
        self._most = most = workers(self.code)
        self._workers: dict[int, _Worker] = {}
        self._lock, self._has_worked = threading.RLock(), False
        self.why_alone: str | None = None
        """Why calls take turns after all."""
        if most and set(threading.enumerate()) - threads:
            self.why_alone = "it starts a thread as it loads"
        elif most and _stay_open(_open_files() - files):
            self.why_alone = "it opens a file, a connection or a GPU as it loads"
        self._server = _ForkServer(self.code) if most and not self.why_alone else None

    @property
    def is_concurrent(self) -> bool:
        return self._server is not None and not self.why_alone

    def call(self, slot: int, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(code, *arguments)`, in the worker of this slot. Any thread may call."""
        with self._lock:
            if self._server is None:
                return function(self.code, *arguments)
            slot = 0 if self.why_alone else slot
            if slot not in self._workers:
                self._workers[slot] = self._server.fork()
            worker = self._workers[slot]
        try:
            result = worker.call(function, arguments, self._suspects)
        except CockpitError as error:
            if self._has_worked or "CUDA" not in error.cause:
                raise
            self.close()  # a fork cannot use a GPU that its parent has used
            self.why_alone = "it uses the GPU"
            return self.call(slot, function, *arguments)
        self._has_worked = True
        return result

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

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...], suspects: dict[str, Any]) -> Any:
        with self._lock:
            try:
                self._connection.send((function, arguments))
                result, failure, imported = self._connection.recv()
            except (EOFError, OSError):
                raise self._crash(suspects) from None
        user_imports.seen_files.update(imported)
        if failure:
            error = CockpitError(*failure[:2])
            error.add_note(failure[2])  # the traceback, for the log
            raise error
        return result

    def close(self) -> None:
        self._connection.close()
        self._dump.close()

    def _crash(self, suspects: dict[str, Any]) -> CockpitError:
        self._dump.seek(0)
        dump = self._dump.read().decode(errors="replace")
        error = crash_in(dump, suspects) or CockpitError(
            f"A process that ran the job's {next(iter(suspects))} code has ended without a word.",
            "It may have run out of memory. A run can be resumed.",
        )
        error.add_note(dump)
        return error


class _ForkServer:
    def __init__(self, code: object) -> None:
        self._socket, theirs = socket.socketpair()
        _private.add(self._socket)
        sys.stdout.flush()
        if not (pid := os.fork()):
            try:
                _serve_forks(theirs, code)
            finally:
                os._exit(1)
        self._pid = pid
        theirs.close()

    def fork(self) -> _Worker:
        (ours, theirs), dump = multiprocessing.Pipe(), tempfile.TemporaryFile()  # noqa: SIM115
        _private.add(ours)
        with theirs, suppress(OSError):  # if the server has gone, the first call says so
            socket.send_fds(self._socket, [b"."], [theirs.fileno(), dump.fileno()])
        return _Worker(ours, dump)

    def close(self) -> None:
        self._socket.close()
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)


def _serve_forks(owner: socket.socket, code: object) -> None:
    """Until the owner has gone, however it went. Then it ends all that the workers have started."""
    os.setsid()
    atexit._clear()  # those are the owner's to run
    _private.add(owner)
    workers = []
    while descriptors := socket.recv_fds(owner, 1, 2)[1]:
        workers.append(multiprocessing.get_context("fork").Process(target=_work, args=[code, *descriptors]))
        workers[-1].start()
        for descriptor in descriptors:
            os.close(descriptor)
    deadline = time.monotonic() + _SECONDS_TO_END
    while any(worker.is_alive() for worker in workers) and time.monotonic() < deadline:
        time.sleep(0.005)
    os.killpg(0, signal.SIGKILL)


def _work(code: object, descriptor: int, dump: int) -> None:
    owner = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    _private.add(owner)
    faulthandler.enable(dump)
    _use_one_thread()
    with suppress(EOFError, OSError):
        while True:
            function, arguments = owner.recv()
            result, failure, known = None, None, set(user_imports.seen_files)
            try:
                result = function(code, *arguments)
            except CockpitError as error:
                failure = error.cause, error.remedy, traceback.format_exc()
            owner.send((result, failure, user_imports.seen_files - known))
    exit_process(0)


def _use_one_thread() -> None:
    """OpenMP's threads do not survive a fork, and it would wait for them for ever."""
    from threadpoolctl import threadpool_limits

    os.environ["OMP_NUM_THREADS"] = "1"
    threadpool_limits(1)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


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


def _close_private() -> None:
    for connection in list(_private):
        connection.close()


os.register_at_fork(after_in_child=_close_private)
