"""Whether a run is alive on another host. Some shared file systems keep locks local, or have none."""

import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

from cockpit.files import read_json, write_json

SECONDS_TO_STALE = 60
_SECONDS_BETWEEN_BEATS = 5
_FILE = "heartbeat.json"


def beat(folder: Path) -> None:
    with suppress(OSError):  # The trainer itself reports a full or missing folder.
        write_json(folder / _FILE, {"host": socket.gethostname(), "pid": os.getpid(), "time": time.time()})


def keep_beating(folder: Path) -> threading.Event:
    """Write heartbeats until the returned event is set, or this process ends."""
    over = threading.Event()

    def again_and_again() -> None:
        while not over.wait(_SECONDS_BETWEEN_BEATS):
            beat(folder)

    beat(folder)
    threading.Thread(target=again_and_again, daemon=True).start()
    return over


def is_fresh(folder: Path, trusts_lock: bool) -> bool:
    """Return whether the heartbeat shows a live run. On this host a working lock is surer, and decides."""
    try:
        last = read_json(folder / _FILE)
        if not last or abs(time.time() - last["time"]) > SECONDS_TO_STALE:
            return False
        if last["host"] != socket.gethostname():
            return True
        os.kill(last["pid"], 0)
    except (ValueError, LookupError, TypeError, OSError):
        return False
    return not trusts_lock
