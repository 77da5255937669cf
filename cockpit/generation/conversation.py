"""A chat's messages. Each side continues from its own earlier answers."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from cockpit.data.rows import Message

TUNED, BASE, OTHER = "tuned", "base", "other"


@dataclass
class Reply:
    side: str
    """tuned; base, for the model that its run started from; or other, for any second model."""
    text: str = ""
    cut: str | None = None
    """stopped or length, where the model did not end it."""


@dataclass
class Exchange:
    text: str
    images: Sequence[str] = ()
    replies: dict[str, Reply] = field(default_factory=dict)

    @property
    def content(self) -> Any:
        pictures = [{"type": "image", "image": os.path.abspath(os.path.expanduser(p))} for p in self.images]  # noqa: PTH100
        return [*pictures, {"type": "text", "text": self.text}] if pictures else self.text


@dataclass
class Conversation:
    earlier: list[Message] = field(default_factory=list)
    """Messages that open it on every side."""
    exchanges: list[Exchange] = field(default_factory=list)

    def prompt(self, side: str, system: str | None) -> list[Message]:
        """That of the last exchange."""
        messages = ([{"role": "system", "content": system}] if system else []) + self.earlier
        for exchange in self.exchanges:
            answer = exchange.replies.get(side) or exchange.replies.get(TUNED) or Reply(side)
            messages += [
                {"role": "user", "content": exchange.content},
                {"role": "assistant", "content": answer.text},
            ]
        return messages[:-1]
