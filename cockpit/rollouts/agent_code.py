"""Calling the user's agent, in whichever process it runs."""

import asyncio
import inspect
import math
import traceback
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from cockpit.data.rows import Row
from cockpit.errors import InputError
from cockpit.text import one_line, without_secrets
from cockpit.usercode.calling import GlobalRandom, TimedOut, call_within, too_slow
from cockpit.usercode.functions import describe, load_function
from cockpit.usercode.outages import is_outage

_PARAMETERS = ("row", "base_url", "api_key")


@dataclass
class Returned:
    parts: dict[str, float] = field(default_factory=dict)
    text: str | None = None
    error: str | None = None
    """What went wrong, worded to follow "The agent"."""
    details: str = ""
    is_outage: bool = False


class AgentCode:
    def __init__(self, file: Path, name: str) -> None:
        self._file = file
        self._function = load_function(file, name)
        self._loop = asyncio.Runner()
        try:
            signature = inspect.signature(self._function)
            self._by_name = signature.parameters.keys() >= set(_PARAMETERS)
            if self._by_name:
                signature.bind(**dict.fromkeys(_PARAMETERS))
            else:
                signature.bind(*_PARAMETERS)
        except (TypeError, ValueError) as error:
            remedy = f"Write: def {name}({', '.join(_PARAMETERS)})"
            raise InputError(f"The agent {name} cannot be called: {error}.", remedy, key="agent") from error

    def run(self, row: Row, url: str, key: str, seed: int, seconds: float) -> Returned:
        given = dict(zip(_PARAMETERS, (deepcopy(row), url, key), strict=True))
        call = partial(self._function, **given) if self._by_name else partial(self._function, *given.values())
        try:
            with GlobalRandom(seed).in_use():
                return _read(call_within(seconds, self._loop, call))
        except TimedOut:
            return Returned(error=too_slow(seconds), details=without_secrets(traceback.format_exc()))
        except BaseException as error:  # An agent may raise CancelledError or SystemExit too.
            told, details = f"raised {describe(error, self._file)}", without_secrets(traceback.format_exc())
            return Returned(error=told, details=details, is_outage=is_outage(error))


def _read(result: Any) -> Returned:
    if result is None or isinstance(result, str):
        return Returned(text=result)
    parts = result if isinstance(result, dict) else {"agent": result}
    try:
        if parts and all(map(math.isfinite, parts.values())):
            return Returned({str(name): float(value) for name, value in parts.items()})
    except (TypeError, ValueError, OverflowError):
        pass
    return Returned(error=f"returned {one_line(repr(result), 60)}, and not a number, named numbers or text")
