"""Calling the user's code, which always runs in other processes so that it can always be stopped.

Calls can also wait side by side there, each with its own global state. Threads would share that state, and
could use no signals. The host is a new interpreter, so it may use a GPU whatever this process has done.
"""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any, TypeVar

import psutil

from cockpit.config.table import Values
from cockpit.errors import CockpitError, Paused
from cockpit.guard import guarded, kill_descendants
from cockpit.runs.crash import crash_in, culprit_in
from cockpit.usercode import imports
from cockpit.usercode.calling import too_slow
from cockpit.usercode.host import SHOW_STACK, CallResult, Host, holdings, private_ends

Result = TypeVar("Result")

HOST = -1
"""The slot of the process that has loaded the code."""

_SECONDS_OF_GRACE = 2  # Code that can be interrupted stops itself first, and keeps its worker.
_SECONDS_TO_CLOSE = 70
_LEAST_WAIT_AT_AN_END, _LONGEST_WAIT_AT_AN_END = 10, 60
_START_HOST = "from cockpit.usercode.host import main; main()"

_busy: set["_Worker"] = set()
_starting = threading.Lock()


class Overdue(CockpitError):
    """A call has outlasted its time limit, and its worker has been killed with all that it held."""


class _Ending:
    """The user's request to pause or stop. After it, only calls that take their usual time are waited for."""

    def __init__(self) -> None:
        self._since: float | None = None
        self.reason: str | None = None
        """Why the step has been given up. No call starts after that."""

    def request(self) -> None:
        self._since = self._since or time.monotonic()

    def forget(self) -> None:
        self._since = self.reason = None

    def is_kept_waiting(self, began: float, usual_seconds: float) -> bool:
        if (since := self._since) is None:
            return False
        wanted = max(max(began, since) + _LEAST_WAIT_AT_AN_END, began + 2 * usual_seconds)
        return time.monotonic() > min(wanted, max(began, since) + _LONGEST_WAIT_AT_AN_END)


ending = _Ending()


class UserProcesses:
    def __init__(self, load: Callable[[], Any], workers: int, suspects: Values, seconds: float) -> None:
        """Start a host that runs the pickled `load`. `suspects` is the job's part that names the code."""
        self._load = load
        self._most = workers
        self._suspects = suspects
        self._seconds = seconds
        self._turns = defaultdict[int, threading.Lock](threading.Lock)
        self._lock = threading.Lock()
        self._has_worked = self._is_closed = False
        self._longest_call = 0.0
        self._family, self.why_alone = self._start()
        """`why_alone` says why calls take turns although workers were asked for."""
        self._stays_in_host = not workers or self.why_alone is not None

    @property
    def is_concurrent(self) -> bool:
        return not (self._stays_in_host or self.why_alone)

    def call(self, slot: int, function: Callable[..., Result], *arguments: Any) -> Result:
        """Return `function(code, *arguments)`, from the slot's worker if possible, or raise Overdue."""
        if self._stays_in_host or slot == HOST:
            return self._call(HOST, function, arguments)
        try:
            result = self._call(0 if self.why_alone else slot, function, arguments)
        except CockpitError as error:
            if self._has_worked or "CUDA" not in error.cause:
                raise
            # A fork cannot use a GPU that its parent has used.
            self._stays_in_host = True
            self.why_alone = "it uses the GPU"
            return self._call(HOST, function, arguments)
        self._has_worked = True
        return result

    def read(self, attribute: str) -> Any:
        """Return an attribute of the code."""
        return self.call(HOST, getattr, attribute)

    def limit_to_what_fits(self) -> None:
        """Make calls take turns if copies would not fit. Call this after the first worker's late loading."""
        if self.is_concurrent:
            memory, uses_gpu = self.call(0, holdings)
            if uses_gpu or memory * self._most > psutil.virtual_memory().total / 4:
                self.why_alone = "it uses the GPU" if uses_gpu else "copies of it would take too much memory"

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._family.close()

    def _start(self) -> tuple["_Family", str | None]:
        """Start a host and load the code. That has no time limit, since the code may download a model."""
        family = _Family(self._suspects)
        try:
            return family, family.worker(HOST).call(Host.load, (self._load, self._most > 0), None, 0)
        except BaseException:
            family.close()
            raise

    def _call(self, slot: int, function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
        with self._lock:
            turn = self._turns[slot]
        with turn:
            with self._lock:
                if self._is_closed or ending.reason:
                    raise Paused(ending.reason or "The work has ended.")
                if self._family.is_killed:
                    self._family.close()
                    self._family, _ = self._start()
                worker = self._family.worker(slot)
            result = worker.call(function, arguments, self._seconds, self._longest_call)
            if worker.seconds_taken < self._seconds:
                self._longest_call = max(self._longest_call, worker.seconds_taken)
            return result


class _Family:
    """A host and its workers, under a guard that ends whatever they leave behind."""

    def __init__(self, suspects: Values) -> None:
        self._suspects = suspects
        self._requests, requests = socket.socketpair()
        host, calls, dump = self._new_worker()
        descriptors = [requests.fileno(), calls.fileno(), dump.fileno()]
        with requests, calls:
            self._guard = subprocess.Popen(
                guarded(sys.executable, "-P", "-u", "-c", _START_HOST, *map(str, descriptors)),
                stdin=subprocess.PIPE,
                pass_fds=descriptors,
                start_new_session=True,
            )
        private_ends.update([self._requests, self._guard.stdin])
        self._workers = {HOST: host}

    @property
    def is_killed(self) -> bool:
        return self._workers[HOST].is_killed

    def worker(self, slot: int) -> "_Worker":
        if slot not in self._workers or self._workers[slot].is_killed:
            if killed := self._workers.get(slot):
                killed.close()
            self._workers[slot], calls, dump = self._new_worker()
            with calls, suppress(OSError):  # If the fork server has gone, the first call says so.
                socket.send_fds(self._requests, [b"."], [calls.fileno(), dump.fileno()])
        return self._workers[slot]

    def close(self) -> None:
        """Close the connections. Idle processes then end by themselves, and run their exit handlers first."""
        for worker in self._workers.values():
            worker.close()
        self._requests.close()
        with suppress(subprocess.TimeoutExpired):
            self._guard.wait(_SECONDS_TO_CLOSE)
        assert self._guard.stdin
        self._guard.stdin.close()

    def _new_worker(self) -> tuple["_Worker", Connection, IO[bytes]]:
        """Return a new worker, the other end of its connection, and its dump."""
        ours, theirs = multiprocessing.Pipe()
        dump = tempfile.TemporaryFile()  # noqa: SIM115
        private_ends.add(ours)
        return _Worker(ours, dump, self._suspects), theirs, dump


class _Worker:
    def __init__(self, connection: Connection, dump: IO[bytes], suspects: Values) -> None:
        self._connection = connection
        self._dump = dump
        self._suspects = suspects
        self._in_call = threading.Lock()
        self.pid = 0
        self.is_killed = False
        self.seconds_taken = 0.0

    def call(
        self, function: Callable[..., Result], arguments: tuple[Any, ...], limit: float | None, usual: float
    ) -> Result:
        """Run a call in this worker. `usual` is how many seconds such a call has been seen to take."""
        with self._in_call:
            try:
                self.pid = self.pid or self._connection.recv()
                with _starting:
                    _wait_for_a_core()
                    self._connection.send((function, arguments))
                    _busy.add(self)
                self._wait(limit, usual)
                result: CallResult = self._connection.recv()
            except (EOFError, OSError):
                raise self._crash() from None
            except KeyboardInterrupt:
                self._kill()
                raise
            finally:
                _busy.discard(self)
        imports.seen_folders.update(result.folders)
        imports.seen_files.update(result.imported)
        if result.error:
            raise result.error
        return result.value

    def stack(self) -> str:
        """Return the worker's stack. faulthandler answers the signal even while native code runs."""
        earlier = len(self._dumped())
        os.kill(self.pid, SHOW_STACK)
        time.sleep(0.2)
        return self._dumped()[earlier:]

    def close(self) -> None:
        while not self._in_call.acquire(timeout=0.01):
            self._kill()
        self._connection.close()
        self._dump.close()
        self._in_call.release()

    def _wait(self, limit: float | None, usual: float) -> None:
        began = time.monotonic()
        while not self._connection.poll(0.2):
            if limit is not None and time.monotonic() - began > limit + _SECONDS_OF_GRACE:
                raise Overdue(self._end(too_slow(limit)), "Fix it, or raise rl.timeout", then_retry=True)
            if ending.reason or ending.is_kept_waiting(began, usual):
                cause = self._end("kept the run from ending, so its step was given up")
                ending.reason = ending.reason or cause
                raise Paused(ending.reason)
        self.seconds_taken = time.monotonic() - began

    def _end(self, deed: str) -> str:
        """Kill the worker, and return a sentence that says who did the deed, and where."""
        culprit = culprit_in(self.stack(), self._suspects)
        self._kill()
        if culprit:
            return f"{culprit.name} {deed}. It was at {culprit.place}."
        return f"The job's {next(iter(self._suspects))} code {deed}."

    def _kill(self) -> None:
        if self.pid and not self.is_killed:
            self.is_killed = True
            kill_descendants(self.pid)
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def _dumped(self) -> str:
        size = os.fstat(self._dump.fileno()).st_size
        return os.pread(self._dump.fileno(), size, 0).decode(errors="replace")

    def _crash(self) -> CockpitError:
        dump = "" if self._dump.closed else self._dumped()
        error = crash_in(dump, self._suspects) or CockpitError(
            f"A process that ran the job's {next(iter(self._suspects))} code has ended without a word.",
            "It may have run out of memory. Make room",
            then_retry=True,
        )
        error.add_note(dump)
        return error


def busy_stack() -> str:
    """Return the stack of one of the workers, if any is in a call."""
    if busy := list(_busy):
        with suppress(OSError, ValueError):  # The worker has just ended.
            return busy[0].stack()
    return ""


def _wait_for_a_core() -> None:
    """Wait for a free core. Any number of calls may idle, but too many that compute would time out."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 0
    while cores and sum(_is_computing(str(worker.pid)) for worker in list(_busy)) >= cores:
        time.sleep(0.0005)


def _is_computing(pid: str) -> bool:
    """Return whether a process or a descendant is running. psutil would read every process to find those."""
    with suppress(OSError):
        folder = Path("/proc", pid, "task", pid)
        is_running = (folder / "stat").read_bytes().rpartition(b") ")[2].startswith(b"R")
        return is_running or any(map(_is_computing, (folder / "children").read_text().split()))
    return False
