"""Waiting out the outage of an environment, or of a service that the user's code calls."""

import time
from collections.abc import Callable
from typing import TypeVar

from cockpit.errors import Outage, Paused

Result = TypeVar("Result")
Wait = Callable[[float, str], None]
"""Sleeps through a back-off, given its length and its reason."""

_LONGEST_WAIT = 15


def sleep(seconds: float, reason: str) -> None:
    time.sleep(seconds)


class BackOff:
    def __init__(self, patience: float, wait: Wait, subject: str = "A service") -> None:
        self._patience, self._wait, self._subject = patience, wait, subject
        self._failing_since: float | None = None
        self._failures = 0

    def note_success(self) -> None:
        self._failing_since, self._failures = None, 0

    def wait_out(self, outage: Outage) -> None:
        """Wait twice as long as the last time. Raises Paused once nothing has worked for the patience."""
        since = self._failing_since = self._failing_since or time.monotonic()
        if self._failures and time.monotonic() - since >= self._patience:
            remedy = f"{outage.remedy} Resume the run when the server is back.".strip()
            raise Paused(f"{self._subject} stayed down: {outage.cause}", remedy)
        self._wait(min(0.25 * 2**self._failures, _LONGEST_WAIT), outage.cause)
        self._failures = min(self._failures + 1, 10)

    def retrying(self, attempt: Callable[[], Result]) -> Result:
        while True:
            try:
                return attempt()
            except Outage as outage:
                self.wait_out(outage)
