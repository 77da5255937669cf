"""Calling the user's function, plain or async, for a limited time."""

import asyncio
import inspect
import signal
import time
from collections.abc import Awaitable, Callable
from typing import Any


class TimedOut(BaseException):
    """Not an Exception, so that the user's code does not catch it and go on."""


def too_slow(seconds: float) -> str:
    return f"took longer than rl.timeout ({seconds:g} s)"


def call_within(seconds: float, loop: asyncio.Runner, function: Callable[[], Any]) -> Any:
    """Interrupt Python code at the limit, which spares its worker. It must be called on a main thread."""

    def ring(*_: object) -> None:
        raise TimedOut

    began, earlier = time.monotonic(), signal.signal(signal.SIGALRM, ring)
    # The loop's own limit comes first, as it cleans up. This one is for code that blocks the loop.
    signal.setitimer(signal.ITIMER_REAL, seconds + inspect.iscoroutinefunction(function), 1)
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
