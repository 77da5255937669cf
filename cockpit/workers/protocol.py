"""The records that pass between a worker process and its owner. They travel pickled.

The owner sends a `WorkerSetup`, and then calls. The worker answers each `Call` with any number of
`Progress`, `Note` and `Part` records, and then with one `Result` or a `CockpitError`.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from cockpit.errors import Situation

INTERRUPT = b"interrupt"
"""The owner sends these bytes to cut the present call short."""
interrupted = threading.Event()
"""In a worker, this is set once the owner has asked to cut the present call short."""


class Closable(Protocol):
    def close(self) -> None: ...


@dataclass
class Listener:
    """The callbacks that follow work which takes a while. A handler's own listener sends records."""

    status: Callable[[str, float | None], None] = lambda doing, share: None
    """This callback gets what is being done, and the share of that which is done."""
    note: Callable[[str], None] = lambda text: None
    started: Callable[[Closable], None] = lambda work: None
    """This callback gets the work once that has started. Closing the work cancels it."""
    part: Callable[[Any], None] = lambda value: None
    """This callback gets each part of the result that comes before the end."""


@dataclass(frozen=True)
class WorkerSetup:
    situation: Situation
    scratch: Path
    """The worker keeps its temporary files in this folder."""
    leftovers: list[Path]
    """The worker removes these folders if its owner has gone."""


@dataclass(frozen=True)
class Call:
    handler: Callable[..., Any]
    """The handler is a module's function, which gets a `Listener` and then the arguments.

    The owner imports it, so import-linter's layers also limit which handlers a package can run.
    Its module must not import torch at the top, or the owner would load torch too.
    """
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class Progress:
    doing: str
    share: float | None


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Part:
    value: Any


@dataclass(frozen=True)
class Result:
    value: Any
