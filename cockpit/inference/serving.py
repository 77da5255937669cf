"""A model behind OpenAI's chat API. This thread samples, and the server's takes the requests."""

import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from secrets import compare_digest, randbits
from typing import TYPE_CHECKING, Any

from cockpit.data.reasoning import SYNTAXES
from cockpit.data.rows import Row, conversation
from cockpit.data.seeds import digest
from cockpit.endpoints import server
from cockpit.endpoints.protocol import ChatRequest, Reply
from cockpit.errors import InputError
from cockpit.inference.named_model import NamedModel, Status
from cockpit.rollouts.episode import Turn

if TYPE_CHECKING:
    from cockpit.generation.policy import ModelPolicy

_LONGEST_REPLY = 4096


def serve(request: dict[str, Any], status: Status, ready: Callable[[str], None]) -> None:
    key = request["key"].encode()
    with server.listen(request["host"], request["port"]) as listener:
        named = NamedModel(request["model"], status)
        with named.load().policy(named.side, _LONGEST_REPLY, request["temperature"]) as policy:
            backend = ModelBackend(policy, named.name, named.identity)
            with server.serving(
                listener, lambda given: backend if compare_digest(given.encode(), key) else None
            ) as url:
                ready(url)
                sample_until(Future(), policy)


def sample_until(end: Future[Any], policy: "ModelPolicy") -> None:
    """A failure, such as running out of memory, ends only the requests that were running."""
    while not end.done():
        try:
            policy.wait([end])
        except Exception:
            traceback.print_exc()
            policy.generator.cancel()


class ModelBackend:
    def __init__(self, policy: "ModelPolicy", name: str, fingerprint: str) -> None:
        self._policy, self._chat = policy, policy.chat
        self.model = {"id": name, "created": int(time.time()), "fingerprint": fingerprint}
        self.most_bytes = server.MOST_BYTES_WITH_IMAGES if policy.chat.processor else server.MOST_BYTES

    def start(self, request: ChatRequest, row: Row) -> Sequence[server.Generation]:
        from cockpit.models.tool_calls import call_openers

        if request.unsupported:
            raise InputError(f"{request.unsupported[0]} is not supported.")
        row = row | {"tools": self._chat.tools if row["tools"] is None else row["tools"] or None}
        messages = conversation(request.messages, self._chat.system)
        length = request.max_completion_tokens or request.max_tokens
        asked = {"temperature": request.temperature, "top_p": request.top_p, "max_new_tokens": length}
        sampling = {name: value for name, value in asked.items() if value is not None}
        generations = []
        for choice in range(request.n or 1):
            generation = _Generation(
                call_openers(self._chat.tokenizer.chat_template) if row["tools"] else None
            )
            seed = randbits(64) if request.seed is None else digest(request.seed, choice)
            [generation.done] = self._policy.submit([messages], [seed], [row], generation.watch, **sampling)
            generations.append(generation)
        return generations


class _Generation:
    done: Future[Turn]

    def __init__(self, call_openers: list[str] | None) -> None:
        """Without tools there are no `call_openers`, and whatever looks like a call is text."""
        self._openers, self._is_cancelled = call_openers, False
        self._so_far: Callable[[], Turn] | None = None

    def watch(self, so_far: Callable[[], Turn]) -> bool:
        self._so_far = so_far
        return self._is_cancelled

    def cancel(self) -> None:
        self._is_cancelled = True

    def read(self) -> Reply:
        with suppress(TimeoutError):
            return self.done.result(0).as_reply(with_calls=self._openers is not None)
        reply = self._so_far().as_reply(with_calls=False) if self._so_far else Reply()
        is_undecided = any(syntax.opener.startswith(reply.content.lstrip()) for syntax in SYNTAXES)
        reply.content = "" if is_undecided else server.settled(reply.content, self._openers or [])
        reply.reasoning = server.settled(reply.reasoning, [syntax.closer for syntax in SYNTAXES])
        return reply
