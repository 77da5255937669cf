"""Every answer that a model has given outside a run, so that none is generated twice."""

import json
import sqlite3
import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any

from cockpit.data.rows import Message, Row
from cockpit.home import home
from cockpit.rollouts.episode import Turn
from cockpit.rollouts.task import Policy
from cockpit.runs.digests import combined, file_digests

_FIELDS = ("completion", "completion_ids", "clipped", "reasoning", "answer", "content", "tool_calls")


class CachedPolicy:
    """The model is loaded only once an answer is missing. Prompts are stored as digests."""

    def __init__(
        self, identity: object, sampling: object, load: Callable[[], Policy], is_fresh: bool
    ) -> None:
        folder = home() / "answers"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = folder / f"{combined([json.dumps(identity, sort_keys=True)])}.sqlite"
        self._database = sqlite3.connect(file, timeout=60, isolation_level=None, check_same_thread=False)
        self._database.execute("PRAGMA synchronous = OFF")
        self._database.execute("CREATE TABLE IF NOT EXISTS turns (key TEXT PRIMARY KEY, turn TEXT)")
        self._sampling, self._load, self._is_fresh = sampling, load, is_fresh
        self._policy: Policy | None = None
        self._lock, self.is_repeatable = threading.Lock(), False
        self.reused = 0

    def submit(
        self, conversations: Sequence[list[Message]], seeds: Sequence[int] | None, rows: Sequence[Row] = ()
    ) -> list[Future[Turn]]:
        rows, turns = rows or [{}] * len(conversations), [Future[Turn]() for _ in conversations]
        missing: dict[int, str] = {}
        for index, (messages, row) in enumerate(zip(conversations, rows, strict=True)):
            key = self._key(messages, row, seeds[index] if seeds else None)
            if turn := self._kept(key, messages):
                turns[index].set_result(turn)
                self.reused += 1
            else:
                missing[index] = key
        if missing:
            asked = [conversations[n] for n in missing], seeds and [seeds[n] for n in missing]
            for index, future in zip(
                missing, self.loaded().submit(*asked, [rows[n] for n in missing]), strict=True
            ):
                future.add_done_callback(partial(self._keep, missing[index], turns[index]))
        return turns

    def wait(self, futures: Collection[Future[Any]]) -> None:
        self._policy.wait(futures) if self._policy else wait(futures, return_when=FIRST_COMPLETED)

    def overflow(self, messages: list[Message], *, greedy: bool = False) -> int:
        return self.loaded().overflow(messages, greedy=greedy)

    def loaded(self) -> Policy:
        self._policy = self._policy or self._load()
        return self._policy

    def close(self) -> None:
        with self._lock:
            self._database.close()
        self._policy = None

    def _key(self, messages: list[Message], row: Row, seed: int | None) -> str:
        images = row.get("images") or []
        digests = (
            file_digests([image for image in images if image.startswith("/")], "images") if images else {}
        )
        asked = [
            messages,
            row.get("tools"),
            row.get("chat_template_kwargs"),
            [digests.get(i, i) for i in images],
        ]
        return combined([json.dumps([asked, seed, self._sampling])])

    def _kept(self, key: str, messages: list[Message]) -> Turn | None:
        with self._lock:
            found = self._database.execute("SELECT turn FROM turns WHERE key = ?", [key]).fetchone()
        if self._is_fresh or not found:
            return None
        turn = Turn.of_parts(messages, "", "", [])
        vars(turn).update(json.loads(found[0]))
        return turn

    def _keep(self, key: str, to: Future[Turn], done: Future[Turn]) -> None:
        try:
            turn = done.result()
            text = json.dumps({name: getattr(turn, name) for name in _FIELDS})
            with self._lock:
                self._database.execute("REPLACE INTO turns VALUES (?, ?)", [key, text])
        except Exception as error:
            to.set_exception(error)
        else:
            to.set_result(turn)
