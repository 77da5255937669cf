"""What the panes share: their base class, their messages, and text that stays text."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from textual.containers import Vertical
from textual.content import Content
from textual.dom import DOMNode
from textual.message import Message
from textual.widgets import Static

from cockpit.errors import CockpitError
from cockpit.runs.folder import Run
from cockpit.runs.state import Status
from cockpit.text import one_line, plain

MUTED = "$foreground-muted"
STATUS_STYLES = {
    Status.QUEUED: MUTED,
    Status.STARTING: "$primary",
    Status.RUNNING: "$primary",
    Status.PAUSED: "$warning",
    Status.FINISHED: "$success",
    Status.STOPPED: "$foreground",
    Status.FAILED: "$error",
    Status.INTERRUPTED: "$error",
}


def styled(*parts: str | tuple[str, str]) -> Content:
    """Text, or text and its style. Nothing in it is read as markup or as an escape code."""
    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    return Content.assemble(*((plain(text).expandtabs(4), style) for text, style in pairs))


def next_after(current: str, names: Iterable[str]) -> str:
    """For a key that steps through choices, and starts again after the last."""
    choices = list(names)
    return choices[(choices.index(current) + 1) % len(choices)]


def put(widget: Static, content: Content, resizes: bool = False) -> None:
    """Only a change is drawn, and only one that `resizes` the widget lays the screen out again."""
    if not (isinstance(widget.content, Content) and widget.content.is_same(content)):
        widget.update(content, layout=resizes)
    if resizes:
        widget.display = bool(content.plain)


def position_line(position: str, reading: str = "", more_keys: str = "") -> Content:
    if position or reading:
        return styled((one_line(position), "bold"), " · " * bool(position and reading), (reading, MUTED))
    return styled((f"↑↓ chart  m metric  z full  + - zoom  < dip  {more_keys}", MUTED))


@contextmanager
def showing_errors(node: DOMNode) -> Iterator[None]:
    try:
        yield
    except (CockpitError, OSError) as error:
        node.app.notify(plain(str(error)), severity="error", markup=False, timeout=10)


class Pane(Vertical, can_focus=True):
    @property
    def is_loading(self) -> bool:
        """Keys wait meanwhile, since what they do depends on what is being read."""
        return False

    def enter(self) -> None:
        """Called when the pane comes to the front."""
        self.focus()

    def open_run(self, run: Run | None) -> None:
        """Called when another run becomes the open one."""


@dataclass
class OpenRun(Message):
    run: Run


@dataclass
class OpenLaunch(Message):
    """With this run's job in the form."""

    run: Run


@dataclass
class OpenChat(Message):
    model: str
    messages: Sequence[dict[str, Any]] = ()
    """A conversation to answer at once."""


@dataclass
class OpenRollouts(Message):
    step: int | None


@dataclass
class RunMoved(Message):
    """A run was renamed, or deleted if `new` is None."""

    old: Run
    new: Run | None


class DeviceNeeded(Message):
    """A trainer is starting, so chat must give up any GPU that it holds."""
