"""Policies whose turns have text but no token ids: a model behind a URL, and a function."""

import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from cockpit.data.rows import STOPS, Message, Row
from cockpit.endpoints.client import CONCURRENCY, Endpoint
from cockpit.endpoints.protocol import Reply
from cockpit.rollouts.episode import Turn


class TextPolicy:
    """A policy that needs no waiting thread in order to sample, and knows no limit on a prompt."""

    is_repeatable = False

    def wait(self, futures: Collection[Future[Any]]) -> None:
        wait(futures, return_when=FIRST_COMPLETED)

    def overflow(self, messages: list[Message], *, greedy: bool = False) -> int:
        return 0


class EndpointPolicy(TextPolicy):
    def __init__(self, endpoint: Endpoint, length: int, temperature: float) -> None:
        self._endpoint = endpoint
        self._length = length
        self._temperature = temperature
        self._threads = ThreadPoolExecutor(CONCURRENCY)

    def submit(
        self, conversations: Sequence[list[Message]], seeds: Sequence[int] | None, rows: Sequence[Row] = ()
    ) -> list[Future[Turn]]:
        return [
            self._threads.submit(self._turn, messages, rows[n] if rows else {}, seeds[n] if seeds else None)
            for n, messages in enumerate(conversations)
        ]

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _turn(self, messages: list[Message], row: Row, seed: int | None) -> Turn:
        sampling: Row = {"temperature": 0}
        if seed is not None:
            sampling = {"temperature": self._temperature, "seed": seed % 2**31}
        if row.get(STOPS):
            sampling["stop"] = row[STOPS]
        reply: Reply = self._endpoint.chat(messages, row, lambda reply: reply, self._length, **sampling)
        turn = Turn.of_parts(messages, reply.reasoning, reply.content, reply.tool_calls, reply.is_clipped)
        return turn.asked(messages, row)


class ScriptedPolicy(TextPolicy):
    is_repeatable = True

    def __init__(self, reply: Callable[[list[Message], Row], Turn]) -> None:
        self._reply = reply
        self._lock = threading.Lock()

    def submit(
        self, conversations: Sequence[list[Message]], seeds: Sequence[int] | None, rows: Sequence[Row] = ()
    ) -> list[Future[Turn]]:
        turns = [Future[Turn]() for _ in conversations]
        for turn, messages, row in zip(turns, conversations, rows or [{}] * len(turns), strict=True):
            try:
                with self._lock:
                    turn.set_result(self._reply(messages, row).asked(messages, row))
            except Exception as error:
                turn.set_exception(error)
        return turns
