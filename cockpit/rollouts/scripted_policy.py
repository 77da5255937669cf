"""A function as a policy."""

import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from cockpit.data.rows import Message, Row
from cockpit.rollouts.episode import Turn


class ScriptedPolicy:
    is_repeatable = False

    def __init__(self, reply: Callable[[list[Message], Row], Turn]) -> None:
        self._reply, self._lock = reply, threading.Lock()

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

    def wait(self, futures: Collection[Future[Any]]) -> None:
        wait(futures, return_when=FIRST_COMPLETED)

    def overflow(self, messages: list[Message], *, greedy: bool = False) -> int:
        return 0
