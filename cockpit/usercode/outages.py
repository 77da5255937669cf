"""Waiting out the outage of an environment, or of a service that the user's code calls."""

import time
from collections.abc import Callable
from typing import TypeVar

from cockpit.errors import Outage, Paused

Result = TypeVar("Result")
Wait = Callable[[float, str], None]
"""A function that sleeps through a back-off, given its length and its reason."""

_LONGEST_WAIT = 15
# These are names, so that no client library is imported: the standard library's, httpx's, requests',
# urllib3's, aiohttp's, and those of OpenAI's and Anthropic's clients.
_NETWORK_ERRORS = {
    *("ConnectionError", "gaierror", "NetworkError", "TimeoutException", "RemoteProtocolError"),
    *("ConnectTimeoutError", "ReadTimeoutError", "ClientConnectionError", "APIConnectionError"),
}


def sleep(seconds: float, reason: str) -> None:
    time.sleep(seconds)


class BackOff:
    def __init__(self, patience: float, wait: Wait, subject: str = "A service") -> None:
        self._patience = patience
        self._wait = wait
        self._subject = subject
        self._failing_since: float | None = None
        self._failures = 0

    def note_success(self) -> None:
        self._failing_since = None
        self._failures = 0

    def wait_out(self, outage: Outage) -> None:
        """Wait twice as long as the last time. Raise Paused once nothing has worked for the patience."""
        since = self._failing_since = self._failing_since or time.monotonic()
        if self._failures and time.monotonic() - since >= self._patience:
            advice = f"{outage.remedy} Wait until the server is back".strip()
            raise Paused(f"{self._subject} stayed down: {outage.cause}", advice, then_retry=True)
        self._wait(min(0.25 * 2**self._failures, _LONGEST_WAIT), outage.cause)
        self._failures = min(self._failures + 1, 10)

    def retrying(self, attempt: Callable[[], Result]) -> Result:
        while True:
            try:
                return attempt()
            except Outage as outage:
                self.wait_out(outage)


def is_outage(error: BaseException) -> bool:
    """Return whether an exception, or one that led to it, is a connection error, a 429 or a 5xx."""
    waiting, seen = [error], set[int]()
    while waiting:
        if id(one := waiting.pop()) in seen:
            continue
        seen.add(id(one))
        holders = (one, getattr(one, "response", None))
        statuses = [getattr(holder, name, None) for holder in holders for name in ("status_code", "status")]
        if any(isinstance(status, int) and (status == 429 or 500 <= status < 600) for status in statuses):
            return True
        is_network_error = any(kind.__name__ in _NETWORK_ERRORS for kind in type(one).__mro__)
        # A pipe breaks when a subprocess ends early, as one that runs a model's code may.
        if is_network_error and not isinstance(one, BrokenPipeError):
            return True
        waiting += filter(None, [one.__cause__, one.__context__])
        waiting += one.exceptions if isinstance(one, BaseExceptionGroup) else ()
    return False
