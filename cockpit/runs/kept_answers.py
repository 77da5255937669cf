"""What a model has answered, on disk, so that nothing is asked or paid for twice."""

import json
import sqlite3
import threading
from typing import Any

from cockpit.home import home
from cockpit.runs.digests import combined


class KeptAnswers:
    """Of one model, for any thread or process. Questions are stored as digests."""

    def __init__(self, identity: object) -> None:
        folder = home() / "answers"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = folder / f"{_key(identity)}.sqlite"
        self._database = sqlite3.connect(file, timeout=60, isolation_level=None, check_same_thread=False)
        self._database.execute("PRAGMA synchronous = OFF")
        self._database.execute("CREATE TABLE IF NOT EXISTS turns (key TEXT PRIMARY KEY, turn TEXT)")
        self._lock = threading.Lock()

    def get(self, question: object) -> Any:
        with self._lock:
            found = self._database.execute(
                "SELECT turn FROM turns WHERE key = ?", [_key(question)]
            ).fetchone()
        return found and json.loads(found[0])

    def put(self, question: object, answer: object) -> None:
        with self._lock:
            self._database.execute("REPLACE INTO turns VALUES (?, ?)", [_key(question), json.dumps(answer)])

    def close(self) -> None:
        with self._lock:
            self._database.close()


def _key(value: object) -> str:
    return combined([json.dumps(value)])
