"""Keeping `esc` a key of its own when the next key arrives with it, as over a slow link.

Textual would read the two as one key with alt, and has no setting for that.
"""

import re
from collections.abc import Iterable

from textual._xterm_parser import XTermParser
from textual.drivers import linux_driver
from textual.message import Message

_ESCAPE = "\x1b"
_NO_KEY = "\x1b[E"  # the keypad's 5, which Textual ignores
_KEPT = "[Obf\x7f"  # these begin other keys' codes, or are alt's keys for editing by the word


def keep_escape_apart(own_keys: Iterable[str]) -> None:
    """Keys with alt that the user has bound stay as they are."""
    bound = re.findall(r"alt\+(shift\+)?(\w)\b", ",".join(own_keys))
    kept = _KEPT + "".join(letter.upper() if shift else letter for shift, letter in bound)

    class Parser(XTermParser):
        _last = ""

        def feed(self, data: str) -> Iterable[Message]:
            text = ""
            for character in data:
                is_next_key = self._last == _ESCAPE and character not in kept
                text, self._last = text + _NO_KEY * is_next_key + character, character
            return super().feed(text)

    vars(linux_driver)["XTermParser"] = Parser
