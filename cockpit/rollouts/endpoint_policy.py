"""A model behind a URL as a policy. Its turns have text, but no token ids."""

from collections.abc import Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from cockpit.data.rows import STOPS, Message, Row
from cockpit.endpoints.client import CONCURRENCY, Endpoint
from cockpit.endpoints.protocol import Reply
from cockpit.rollouts.episode import Turn


class EndpointPolicy:
    is_repeatable = False

    def __init__(self, endpoint: Endpoint, length: int, temperature: float) -> None:
        self._endpoint, self._length, self._temperature = endpoint, length, temperature
        self._threads = ThreadPoolExecutor(CONCURRENCY)

    def submit(
        self, conversations: Sequence[list[Message]], seeds: Sequence[int] | None, rows: Sequence[Row] = ()
    ) -> list[Future[Turn]]:
        return [
            self._threads.submit(self._turn, messages, rows[n] if rows else {}, seeds[n] if seeds else None)
            for n, messages in enumerate(conversations)
        ]

    def wait(self, futures: Collection[Future[Any]]) -> None:
        wait(futures, return_when=FIRST_COMPLETED)

    def overflow(self, messages: list[Message], *, greedy: bool = False) -> int:
        return 0

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _turn(self, messages: list[Message], row: Row, seed: int | None) -> Turn:
        sampling: dict[str, Any] = (
            {"temperature": 0} if seed is None else {"temperature": self._temperature, "seed": seed % 2**31}
        )
        sampling |= {"stop": row[STOPS]} if row.get(STOPS) else {}
        reply: Reply = self._endpoint.chat(messages, row, lambda reply: reply, self._length, **sampling)
        turn = Turn.of_parts(messages, reply.reasoning, reply.content, reply.tool_calls, reply.is_clipped)
        return turn.asked(messages, row)
