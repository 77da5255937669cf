"""Failures that are explained to the user instead of shown as a traceback."""

import copyreg
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from cockpit.text import one_line

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "MemoryError")
_LOST_PEER = ("Connection closed by peer", "Connection reset by peer [", "gloo/transport")
_UNKNOWN_MODEL = (
    "Unrecognized configuration class",
    "Unrecognized model",
    "does not recognize this architecture",
)


@dataclass(frozen=True)
class Situation:
    """Where an error happened, which decides the words for its log and for trying again."""

    log: str = "the log"
    retry: str = "resume the run"
    advice_on_memory: str = "Use a smaller model, or pause a run to free its device."


@dataclass(frozen=True)
class Fix:
    """A change to the job that solves a problem, which Launch makes with one key."""

    label: str
    settings: Mapping[str, object]


class CockpitError(Exception):
    """The work failed: what happened, and what to do about it."""

    exit_status = 1

    def __init__(
        self, cause: str, advice: str = "", *, is_logged: bool = False, then_retry: bool = False
    ) -> None:
        """With `then_retry`, the advice begins a sentence that ends in how to try again."""
        super().__init__(cause)
        self.cause = cause
        self.advice = advice
        self.is_logged = is_logged
        self.then_retry = then_retry
        self.situation: Situation | None = None

    @property
    def remedy(self) -> str:
        situation = self.situation or Situation()
        advice = f"{self.advice}, then {situation.retry}." if self.then_retry else self.advice
        return f"The traceback is in {situation.log}. {advice}".strip() if self.is_logged else advice

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}".strip()

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the error by its attributes, whatever arguments a subclass's constructor takes."""
        return copyreg.__newobj__, (type(self),), vars(self)  # type: ignore[attr-defined]


class InputError(CockpitError):
    """The user's input is wrong. `key` is the job key at fault, where there is one."""

    exit_status = 2

    def __init__(self, cause: str, advice: str = "", *, key: str = "", fix: Fix | None = None) -> None:
        super().__init__(cause, advice)
        self.key = key
        self.fix = fix


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that names the nearest known word, or else the first few."""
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


def is_out_of_memory(error: BaseException) -> bool:
    return any(sign in f"{type(error).__name__}: {error}" for sign in _OUT_OF_MEMORY)


def explain(error: BaseException, situation: Situation) -> CockpitError:
    """Return any exception as a cause and a remedy in plain words. Libraries tell theirs only as text."""
    failure = error if isinstance(error, CockpitError) else _from_library(error, situation)
    failure.situation = failure.situation or situation
    return failure


def _from_library(error: BaseException, situation: Situation) -> CockpitError:
    said = f"{type(error).__name__}: {error}"
    if is_out_of_memory(error):
        return CockpitError("The device ran out of memory.", situation.advice_on_memory)
    if any(sign in said for sign in _LOST_PEER):
        return CockpitError("One of the run's processes has gone.", "Resume the run.")
    if "No space left" in said or "Disk quota" in said:
        return CockpitError("The disk is full.", "Free some space", then_retry=True)
    if "trust_remote_code" in said:
        cause = "The model needs to run code from its own repository."
        return CockpitError(cause, "If you trust it, set trust_remote_code = true in the job.")
    if any(sign in said for sign in _UNKNOWN_MODEL):
        cause = "This is not a causal language model that transformers knows."
        return CockpitError(cause, "Check the model's name.")
    if "Target modules" in said:
        cause = "The model has none of the layers named in lora.modules."
        return CockpitError(cause, "Leave the key out to adapt all linear layers.")
    return CockpitError(f"{one_line(said).rstrip('.')}.", is_logged=True)


def as_input_error(error: CockpitError, key: str) -> InputError:
    """Return an error as a problem with a job's key, unless it already names another."""
    problem = error if isinstance(error, InputError) else InputError(error.cause, error.remedy)
    problem.key = problem.key or key
    return problem
