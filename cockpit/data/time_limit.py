"""Calling the user's function, plain or async, for a limited time."""

import asyncio
import inspect
import signal
import threading
from collections.abc import Callable
from typing import Any


class TimedOut(BaseException):
    """Not an Exception, so that the user's code does not catch it and go on."""


def call_within(seconds: float, loop: asyncio.Runner, function: Callable[[], Any]) -> Any:
    """Only on a main thread can a plain function be interrupted."""

    def ring(*_: object) -> None:
        raise TimedOut

    async def awaited(result: Any) -> Any:
        limit = asyncio.timeout(seconds)
        try:
            async with limit:
                return await result
        except TimeoutError:
            if limit.expired():
                raise TimedOut from None
            raise

    can_ring = threading.current_thread() is threading.main_thread()
    if can_ring:
        earlier = signal.signal(signal.SIGALRM, ring)
        # The loop's own limit comes first, as it cleans up. This one is for code that blocks the loop.
        signal.setitimer(signal.ITIMER_REAL, seconds + inspect.iscoroutinefunction(function), 1)
    try:
        result = function()
        return loop.run(awaited(result)) if inspect.isawaitable(result) else result
    finally:
        if can_ring:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, earlier)
