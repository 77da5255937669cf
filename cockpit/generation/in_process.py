"""Sampling in this process. The thread that entered `serving` samples, in `wait` and on leaving the block."""

import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import contextmanager
from itertools import count
from typing import Any, Protocol

from cockpit.generation.generator import Completion, Generator, Request


class Advancing(Protocol):
    """An `Engine`, or those of several devices."""

    def advance(self, joining: Mapping[int, Request]) -> dict[int, Completion]: ...

    def release(self) -> None: ...


class InProcessGenerator:
    def __init__(self, engine: Advancing) -> None:
        self._engine = engine
        self._keys = count()
        self._lock = threading.Lock()
        self._futures: dict[int, Future[Completion]] = {}
        self._queued: dict[int, Request] = {}
        self._running: dict[int, Request] = {}
        self._arrival = Future[None]()
        self._owner: threading.Thread | None = None
        self._version = 0

    def submit(self, requests: Sequence[Request]) -> list[Future[Completion]]:
        with self._lock:
            keys = [next(self._keys) for _ in requests]
            self._queued |= zip(keys, requests, strict=True)
            self._futures |= {key: Future() for key in keys}
            self._arrival.set_result(None)
            self._arrival = Future()
            return [self._futures[key] for key in keys]

    def wait(self, futures: Collection[Future[Any]]) -> None:
        if threading.current_thread() is not self._owner:  # Other threads only wait; the owner samples.
            wait(futures, return_when=FIRST_COMPLETED)
            return
        while not any(future.done() for future in futures):
            with self._lock:
                arrival, is_idle = self._arrival, not self._futures
            if is_idle:
                wait([*futures, arrival], return_when=FIRST_COMPLETED)
            else:
                self._advance(self._take_queued())

    @contextmanager
    def serving(self, version: int) -> Iterator[None]:
        self._owner = threading.current_thread()
        self._version = version
        try:
            yield
            # What has been asked by now is finished, so that one version writes each completion.
            with self._lock:
                asked = list(self._futures.values())
                joining, self._queued = self._queued, {}
            while not all(future.done() for future in asked):
                self._advance(joining)
                joining = {}
        finally:
            self._owner = None
        self._engine.release()

    def cancel(self) -> None:
        with self._lock:
            futures, self._futures = self._futures, {}
            self._queued = {}
            self._running = {}
        for future in futures.values():
            future.set_exception(CancelledError())
        if threading.current_thread() is self._owner:
            self._engine.release()

    def isolate_failure(self) -> None:
        """Finish the running requests after a failure in `wait`, and fail only those that fail alone.

        They begin again with the same random numbers, so what has been streamed of them stays true.
        """
        suspects = [dict(self._running)]
        while suspects:
            requests = suspects.pop()
            self._engine.release()
            try:
                joining = requests
                while any(key in self._running for key in requests):
                    self._advance(joining)
                    joining = {}
            except Exception as error:
                left = [(key, request) for key, request in requests.items() if key in self._running]
                if len(left) > 1:
                    suspects += [dict(left[::2]), dict(left[1::2])]
                else:
                    self._finished(left[0][0]).set_exception(error)
        self._engine.release()

    def close(self) -> None:
        self.cancel()

    def _take_queued(self) -> dict[int, Request]:
        with self._lock:
            queued, self._queued = self._queued, {}
        return queued

    def _advance(self, joining: dict[int, Request]) -> None:
        self._running |= joining
        for key, completion in self._engine.advance(joining).items():
            completion.version = self._version
            self._finished(key).set_result(completion)

    def _finished(self, key: int) -> Future[Completion]:
        with self._lock:
            del self._running[key]
            return self._futures.pop(key)


def complete(generator: Generator, requests: Sequence[Request], version: int = 0) -> list[Completion]:
    """Sample the requests and return their completions, blocking until all have ended."""
    with generator.serving(version):
        futures = generator.submit(requests)
        for future in futures:
            generator.wait([future])
    return [future.result() for future in futures]
