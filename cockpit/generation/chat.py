"""The owner's end of a chat process. Loads no torch."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cockpit.children import Child
from cockpit.data.rows import Message
from cockpit.errors import CockpitError
from cockpit.home import home
from cockpit.launch.free_device import free_device
from cockpit.runs.inputs import change_notes, check_weights
from cockpit.runs.weights import find_weights
from cockpit.text import plain


@dataclass
class Reply:
    side: str
    """tuned, or base for the model that the run started from."""
    text: str = ""
    cut: str | None = None
    """stopped or length, where the model did not end it."""


class Chat:
    """One conversation. Each side continues from its own earlier answers."""

    def __init__(self, model: str) -> None:
        self.weights = find_weights(model)
        self.earlier: list[Message] = []
        """Messages that open the conversation on both sides."""
        free = free_device()
        self.gpu, self.device = free.gpu, free.name
        self.system: str | None = None
        self.tools: list[dict[str, Any]] | None = None
        self.has_base = False
        self.notes: list[str] = []
        self._exchanges: list[tuple[Any, dict[str, Reply]]] = []
        self._log = home() / "chat.log"
        self._log.parent.mkdir(parents=True, exist_ok=True)
        with self._log.open("w") as log:
            self._child = Child(
                "cockpit.generation.chat_process", model, environment=free.environment, log=log
            )

    def wait_until_ready(self, status: Callable[[str], object], agreed: bool = False) -> None:
        """Raises InputsChanged where an adapter's base has changed. It may then be called again."""
        changes = check_weights(self.weights, agreed)
        self.notes = change_notes(changes)
        for event in self._events():
            if event["event"] == "ready":
                self.system, self.tools = event["system"], event["tools"]
                # Beside whole tuned weights, another base would pass for what training did.
                self.has_base = event["has_base"] and bool(self.weights.adapter or "model" not in changes)
                return
            status(event["text"])

    def ask(
        self,
        text: str,
        temperature: float,
        length: int,
        *,
        with_base: bool = False,
        images: Sequence[str] = (),
    ) -> Iterator[Reply]:
        """Yields a reply each time that it grows."""
        sides = ["tuned", "base"] if with_base and self.has_base else ["tuned"]
        pictures = [{"type": "image", "image": path} for path in map(os.path.expanduser, images)]
        content = [*pictures, {"type": "text", "text": text}] if images else text
        conversations = {side: self._conversation(side, content) for side in sides}
        self._child.send(
            {
                "conversations": conversations,
                "temperature": temperature,
                "length": length,
                "tools": self.tools,
            }
        )
        replies: dict[str, Reply] = {}
        for event in self._events():
            if event["event"] == "done":
                break
            reply = replies.setdefault(event["side"], Reply(event["side"]))
            if event["event"] == "cut":
                reply.cut = event["text"]
            else:
                reply.text = plain(event["text"])
            yield reply
        self._exchanges.append((content, replies))

    def interrupt(self) -> None:
        self._child.send({"interrupt": True})

    def forget(self) -> None:
        self._exchanges, self.earlier = [], []

    def close(self) -> None:
        self._child.close()

    def _conversation(self, side: str, content: Any) -> list[Message]:
        messages = [{"role": "system", "content": self.system}] if self.system else []
        messages += self.earlier
        for question, replies in self._exchanges:
            answer = replies.get(side, replies["tuned"]).text
            messages += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        return [*messages, {"role": "user", "content": content}]

    def _events(self) -> Iterator[dict[str, Any]]:
        yield from self._child.messages()
        raise CockpitError("The chat process ended, perhaps for lack of memory.", f"See {self._log}.")
