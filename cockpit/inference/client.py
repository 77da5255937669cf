"""The owner's end of an inference process. Loads no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cockpit.children import Child
from cockpit.errors import CockpitError
from cockpit.home import home
from cockpit.launch.free_device import free_device


@dataclass
class Listener:
    """Of work that takes a while."""

    status: Callable[[str, float | None], None] = lambda doing, share: None
    """What it is doing, and the share of that which is done."""
    note: Callable[[str], None] = lambda text: None
    started: Callable[[Child], None] = lambda child: None
    """Closing the child cancels the work."""


def work(name: str, request: Any, listener: Listener, ready: Callable[[str], None] = lambda url: None) -> Any:
    """On a GPU that no run holds, or else the CPU. However this call ends, so does the process."""
    log, free = home() / f"{name}.log", free_device()
    if free.gpu is None and free.name != "CPU" and name != "rescore":
        listener.note(f"Using the {free.name}.")
    child = Child("cockpit.inference", name, environment=free.environment, log=log)
    try:
        child.send(request)
        listener.started(child)
        for message in child.messages():
            event, value = message["event"], message["value"]
            if event == "result":
                return value
            listener.status(*value) if event == "status" else ready(
                value
            ) if event == "ready" else listener.note(value)
    finally:
        child.close()
    raise CockpitError(f"The {name} process ended, perhaps for lack of memory.", f"See {log}.")
