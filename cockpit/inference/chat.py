"""A chat: its messages, the owner's end, and the handlers that its worker calls."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from cockpit.data.rows import Message, Row
from cockpit.errors import CockpitError
from cockpit.imports import importing
from cockpit.launch.side_work import SideWorker
from cockpit.models.download import fetch
from cockpit.runs.inputs import change_notes, check_weights
from cockpit.runs.weights import Weights, find_weights
from cockpit.text import plain
from cockpit.workers.protocol import Listener, interrupted

TUNED, BASE, OTHER = "tuned", "base", "other"
_loaded: list[Any] = []
"""In the worker, this holds the `ChatModel` once it has been loaded."""


@dataclass
class ChatReply:
    side: str
    """The side is tuned, base (the model that its run started from) or other (any second model)."""
    text: str = ""
    cut: str | None = None
    """If the model did not end the reply, the cause is stopped or length."""


@dataclass
class Exchange:
    text: str
    images: Sequence[str] = ()
    replies: dict[str, ChatReply] = field(default_factory=dict)

    @property
    def content(self) -> Any:
        pictures = [{"type": "image", "image": os.path.abspath(os.path.expanduser(p))} for p in self.images]  # noqa: PTH100
        return [*pictures, {"type": "text", "text": self.text}] if pictures else self.text


@dataclass
class Conversation:
    earlier: list[Message] = field(default_factory=list)
    """These messages open the conversation on every side."""
    exchanges: list[Exchange] = field(default_factory=list)

    def prompt(self, side: str, system: str | None) -> list[Message]:
        """Return the messages that ask a side for its reply in the last exchange."""
        messages = ([{"role": "system", "content": system}] if system else []) + self.earlier
        for exchange in self.exchanges:
            answer = exchange.replies.get(side) or exchange.replies.get(TUNED) or ChatReply(side)
            messages.append({"role": "user", "content": exchange.content})
            messages.append({"role": "assistant", "content": answer.text})
        return messages[:-1]


class Chat:
    system: str | None = None
    tools: list[Row] | None = None
    has_base = False
    reasons = False

    def __init__(self, model: str) -> None:
        self.name = model
        self.weights = find_weights(model)
        self._worker = SideWorker("chat")
        self.gpu = self._worker.gpu
        self.device = self._worker.device
        self.notes: list[str] = []
        self._conversation = Conversation()

    def wait_until_ready(self, status: Callable[[str], Any], agreed: bool = False) -> None:
        """Load the model. If an adapter's base has changed, raise InputsChanged; it may be called again."""
        changes = check_weights(self.weights, agreed)
        self.notes = change_notes(changes)
        loaded = self._worker.call(Listener(lambda doing, share: status(doing)), _load, self.weights)
        self.system = loaded.system
        self.tools = loaded.tools
        self.reasons = loaded.reasons
        # After full tuning, a base that has changed is not shown: its changes would look like training's.
        self.has_base = loaded.has_base and bool(self.weights.adapter or "model" not in changes)

    def ask(
        self,
        text: str,
        temperature: float,
        length: int,
        *,
        with_base: bool = False,
        images: Sequence[str] = (),
    ) -> Iterator[ChatReply]:
        """Add a message to the conversation, and yield a reply each time that it grows."""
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
    ) -> Iterator[ChatReply]:
        """Yield the growing replies to each side's prompt, without remembering the exchange."""
        reply: ChatReply
        for reply in self._worker.parts(Listener(), _answer, prompts, self.tools, temperature, length, top_p):
            yield replace(reply, text=plain(reply.text))

    def interrupt(self) -> None:
        self._worker.interrupt()

    def forget(self) -> None:
        self._conversation = Conversation()

    def close(self) -> None:
        self._worker.close()


@dataclass(frozen=True)
class _Loaded:
    system: str | None
    tools: list[Row] | None
    has_base: bool
    reasons: bool


def _load(listener: Listener, weights: Weights) -> _Loaded:
    folder = fetch(weights, lambda share: listener.status(f"downloading {share:.0%}", share))
    listener.status("loading", None)
    with importing():
        from cockpit.generation.chat_model import ChatModel
    _loaded[:] = [model := ChatModel(weights, folder)]
    model.tuned.eval()  # Reading `tuned` loads the weights, so the first question does not wait for them.
    return _Loaded(model.chat.system, model.chat.tools, model.has_base, model.chat.template.knows_reasoning)


def _answer(
    listener: Listener,
    prompts: dict[str, list[Message]],
    tools: list[Row] | None,
    temperature: float,
    length: int,
    top_p: float,
) -> None:
    """Send each side's reply as a part, every time that it grows."""

    def show(reply: ChatReply, text: str) -> bool:
        reply.text = text
        listener.part(reply)
        return interrupted.is_set()

    [model] = _loaded
    model.chat.tools = tools
    for side, messages in prompts.items():
        reply = ChatReply(side)
        if not model.answer(side, messages, temperature, length, partial(show, reply), top_p):
            listener.part(replace(reply, cut="stopped" if interrupted.is_set() else "length"))
        if interrupted.is_set():
            break
