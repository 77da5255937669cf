"""Waiting until a key has had its whole effect.

Textual sends each key to whatever has the focus when it arrives. In a burst, that is before the keys ahead
of it have moved the focus or opened their dialog.
"""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from textual._xterm_parser import XTermParser
from textual.app import App
from textual.drivers import linux_driver
from textual.message import Message
from textual.message_pump import MessagePump

from cockpit.ui.pane import Pane

HOLDS_KEYS = "holds keys"
"""Keys wait for the workers of this group, whose result decides where the next key goes."""

_LONGEST_WAIT = 10
_ESCAPE = "\x1b"
_NO_KEY = "\x1b[E"  # the keypad's 5, which Textual ignores
_KEPT = "[Obf\x7f"  # these begin other keys' codes, or are alt's keys for editing by the word


async def settled(app: App[Any]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_LONGEST_WAIT):
            while app.screen_stack and not await _is_quiet(app):
                await asyncio.sleep(0.001)


async def _is_quiet(app: App[Any]) -> bool:
    """A key bubbles from the focused widget to the app, and what it causes may then come back down."""
    screen, focused = app.screen, app.focused
    for node in [*(focused or screen).ancestors_with_self] * 2:
        await _handled(node)
    is_same = app.screen_stack and app.screen is screen and app.focused is focused
    is_held = any(worker.group == HOLDS_KEYS and not worker.is_finished for worker in app.workers)
    nodes = (focused or screen).ancestors_with_self
    is_busy = any(node.message_queue_size or (isinstance(node, Pane) and node.is_loading) for node in nodes)
    return bool(is_same and screen.is_mounted and not (is_held or is_busy))


async def _handled(node: MessagePump) -> None:
    """Wait until the node has handled all that it has been sent so far, or has been removed."""
    reached = asyncio.Event()
    if node.call_later(reached.set):
        while not reached.is_set() and (node.is_running or node.message_queue_size) and node.is_attached:
            with suppress(TimeoutError):
                await asyncio.wait_for(reached.wait(), 0.02)


def keep_escape_apart(own_keys: Iterable[str]) -> None:
    """Have escape and a key right after it read as two keys, unless the user has bound that key with alt."""
    bound = re.findall(r"alt\+(shift\+)?(\w)\b", ",".join(own_keys))
    kept = _KEPT + "".join(letter.upper() if shift else letter for shift, letter in bound)

    class Parser(XTermParser):
        _last = ""

        def feed(self, data: str) -> Iterable[Message]:
            text = ""
            for character in data:
                if self._last == _ESCAPE and character not in kept:
                    text += _NO_KEY
                text += character
                self._last = character
            return super().feed(text)

    vars(linux_driver)["XTermParser"] = Parser
