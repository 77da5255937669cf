"""What a model has answered, on disk, so that nothing is asked or paid for twice.

Weights of ours are known by their digest. A server's can change under one name, so by default its answers
serve only the run or the command that asked for them.
"""

import json
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_hex
from typing import Any

from cockpit.errors import Paused
from cockpit.home import home
from cockpit.runs.digests import combined

_SECONDS_TO_GO_ON = 24 * 3600


@dataclass(frozen=True)
class Reuse:
    """Which kept answers may be used, apart from those that were given within the same `scope`."""

    scope: str = field(default_factory=token_hex)
    is_fresh: bool = False
    """With this, no answer from another scope is used."""
    trusts_servers: bool = False
    """With this, every kept answer is used, even where the weights are not known."""


@contextmanager
def command_scope(subject: object, is_fresh: bool = False) -> Iterator[str]:
    """Give a new scope, or that of a command on the same subject that was interrupted within the last day."""
    file = _folder() / f"{_key(subject)}.unfinished"
    if is_fresh or not file.exists() or time.time() - file.stat().st_mtime > _SECONDS_TO_GO_ON:
        file.write_text(token_hex())
    is_interrupted = False
    try:
        yield file.read_text()
    except Paused:
        is_interrupted = True
        raise
    finally:
        if not is_interrupted:
            file.unlink(missing_ok=True)


class KeptAnswers:
    """One model's kept answers, which any thread or process may use. Questions are stored as digests."""

    def __init__(self, identity: object, are_weights_known: bool, reuse: Reuse) -> None:
        self._scope = reuse.scope
        self._takes_any_scope = not reuse.is_fresh and (are_weights_known or reuse.trusts_servers)
        file = _folder() / f"{_key(identity)}.sqlite"
        self._database = sqlite3.connect(file, timeout=60, isolation_level=None, check_same_thread=False)
        self._database.execute("PRAGMA synchronous = OFF")
        self._database.execute("CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, scope, answer)")
        self._lock = threading.Lock()

    def get(self, question: object) -> Any:
        query = "SELECT answer FROM answers WHERE key = ? AND (scope = ? OR ?)"
        values = [_key(question), self._scope, self._takes_any_scope]
        with self._lock:
            found = self._database.execute(query, values).fetchone()
        return json.loads(found[0]) if found else None

    def put(self, question: object, answer: object) -> None:
        values = [_key(question), self._scope, json.dumps(answer)]
        with self._lock:
            self._database.execute("REPLACE INTO answers VALUES (?, ?, ?)", values)

    def close(self) -> None:
        with self._lock:
            self._database.close()


def _folder() -> Path:
    folder = home() / "answers"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def _key(value: object) -> str:
    return combined([json.dumps(value)])
