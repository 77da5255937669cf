"""Calling the user's code within a time limit, and with its own state of the global random generators."""

import asyncio
import inspect
import random
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


class TimedOut(BaseException):
    """A call has run out of time. This is no Exception, so that the user's code does not swallow it."""


def too_slow(seconds: float) -> str:
    return f"took longer than rl.timeout ({seconds:g} s)"


def call_within(seconds: float, loop: asyncio.Runner, function: Callable[[], Any]) -> Any:
    """Interrupt Python code at the limit, which spares its worker. It must be called on a main thread."""

    def ring(*_: object) -> None:
        raise TimedOut

    began, earlier = time.monotonic(), signal.signal(signal.SIGALRM, ring)
    # The loop's own limit comes first, as it cleans up. This one is for code that blocks the loop.
    signal.setitimer(signal.ITIMER_REAL, seconds + 1 if inspect.iscoroutinefunction(function) else seconds, 1)
    try:
        result = function()
        result = loop.run(await_within(seconds, result)) if inspect.isawaitable(result) else result
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
    if time.monotonic() - began > seconds:  # The code has caught the interruption, and gone on.
        raise TimedOut
    return result


async def await_within(seconds: float, result: Awaitable[Any]) -> Any:
    limit = asyncio.timeout(seconds)
    try:
        async with limit:
            return await result
    except TimeoutError:
        if limit.expired():
            raise TimedOut from None
        raise


class GlobalRandom:
    """A private state of the global generators: Python's, NumPy's and, once loaded, torch's on the CPU."""

    def __init__(self, seed: int) -> None:
        self._seed = seed % 2**32
        self._states: list[Any] = []

    @contextmanager
    def in_use(self) -> Iterator[None]:
        generators: list[Any] = [
            (random.seed, random.getstate, random.setstate),
            (np.random.seed, np.random.get_state, np.random.set_state),
        ]
        if torch := sys.modules.get("torch"):
            generators.append((torch.default_generator.manual_seed, torch.get_rng_state, torch.set_rng_state))
        outside = [get() for _, get, _ in generators]
        for index, (seed, _, put) in enumerate(generators):
            if index < len(self._states):
                put(self._states[index])
            else:
                seed(self._seed)
        try:
            yield
        finally:
            self._states = [get() for _, get, _ in generators]
            for (_, _, put), state in zip(generators, outside, strict=True):
                put(state)
