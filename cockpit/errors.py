"""Failures that are explained to the user instead of shown as a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class CockpitError(Exception):
    """The work failed: what happened, and what to do about it."""

    exit_status = 1

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}".strip())
        self.cause = cause
        self.remedy = remedy


class InputError(CockpitError):
    """The user's input is wrong. `key` is the job key at fault, where there is one."""

    exit_status = 2

    def __init__(self, cause: str, remedy: str = "", *, key: str = "") -> None:
        super().__init__(cause, remedy)
        self.key = key


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest known word, or else the first few."""
    choices = list(known)
    if nearest := get_close_matches(word, choices, n=1):
        return f"Did you mean {nearest[0]}?"
    if not choices:
        return ""
    return f"Choose from: {', '.join(choices[:12])}{', …' if len(choices) > 12 else '.'}"


class Outage(CockpitError):
    """An environment or another service failed, and not the model. The work is done again, never scored."""


class Paused(CockpitError):
    """The run cannot go on for now, through no fault of the job."""


class NotFinite(Paused):
    """The numbers have broken down, so the weights in memory must not be saved."""
