"""The owner's end of a chat process. Loads no torch."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cockpit.children import Child
from cockpit.data.rows import Message
from cockpit.errors import CockpitError
from cockpit.generation.conversation import BASE, TUNED, Conversation, Exchange, Reply
from cockpit.home import home
from cockpit.launch.free_device import free_device
from cockpit.runs.inputs import change_notes, check_weights
from cockpit.runs.weights import find_weights
from cockpit.text import plain


class Chat:
    def __init__(self, model: str) -> None:
        self.name, self.weights = model, find_weights(model)
        free = free_device()
        self.gpu, self.device = free.gpu, free.name
        self.system: str | None = None
        self.tools: list[dict[str, Any]] | None = None
        self.has_base = self.reasons = False
        self.notes: list[str] = []
        self._conversation = Conversation()
        self._log = home() / "chat.log"
        self._child = Child(
            "cockpit.generation.chat_process", model, environment=free.environment, log=self._log
        )

    def wait_until_ready(self, status: Callable[[str], object], agreed: bool = False) -> None:
        """Raises InputsChanged where an adapter's base has changed. It may then be called again."""
        changes = check_weights(self.weights, agreed)
        self.notes = change_notes(changes)
        for event in self._events():
            if event["event"] == "ready":
                self.system, self.tools = event["system"], event["tools"]
                self.reasons = event["reasons"]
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
        self._conversation.exchanges.append(exchange := Exchange(text, images))
        sides = [TUNED, BASE] if with_base and self.has_base else [TUNED]
        prompts = {side: self._conversation.prompt(side, self.system) for side in sides}
        try:
            for reply in self.replies(prompts, temperature, length):
                exchange.replies[reply.side] = reply
                yield reply
        except CockpitError:
            self._conversation.exchanges.pop()
            raise

    def replies(
        self, prompts: dict[str, list[Message]], temperature: float, length: int, top_p: float = 1
    ) -> Iterator[Reply]:
        """To a conversation for each side, which it does not remember."""
        sampling = {"temperature": temperature, "length": length, "top_p": top_p}
        self._child.send({"conversations": prompts, "tools": self.tools} | sampling)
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

    def interrupt(self) -> None:
        self._child.send({"interrupt": True})

    def forget(self) -> None:
        self._conversation = Conversation()

    def close(self) -> None:
        self._child.close()

    def _events(self) -> Iterator[dict[str, Any]]:
        yield from self._child.messages()
        raise CockpitError("The chat process ended, perhaps for lack of memory.", f"See {self._log}.")
