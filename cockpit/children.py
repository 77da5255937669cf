"""For a process that another of ours has started, and speaks to through its standard streams."""

import json
import os
import threading
from collections.abc import Callable


def private_output() -> Callable[..., None]:
    """Returns the one way to write to the owner, a JSON object a line. Other printing goes to the log."""
    out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return lambda **fields: print(json.dumps(fields), file=out, flush=True)


def end_with_owner(last_act: Callable[[], None] = lambda: None) -> None:
    def wait() -> None:
        os.read(0, 1)  # returns when the owner has gone, however it went
        last_act()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
