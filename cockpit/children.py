"""For a process that another of ours has started, and speaks to through its standard streams."""

import atexit
import json
import multiprocessing
import os
import threading
from collections.abc import Callable
from typing import NoReturn

_SECONDS_FOR_EXIT_HANDLERS = 60


def private_output() -> Callable[..., None]:
    """Returns the one way to write to the owner, a JSON object a line. Other printing goes to the log."""
    out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    os.register_at_fork(after_in_child=out.close)  # or the owner would wait for a reward's workers too
    return lambda **fields: print(json.dumps(fields), file=out, flush=True)


def end_with_owner(last_act: Callable[[], None] = lambda: None) -> None:
    def wait() -> None:
        os.read(0, 1)  # returns when the owner has gone, however it went
        last_act()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def exit_process(status: int) -> NoReturn:
    """As a script ends, but without waiting for threads or workers that the user's code has left."""
    timer = threading.Timer(_SECONDS_FOR_EXIT_HANDLERS, os._exit, [status])
    timer.start()
    for worker in multiprocessing.active_children():
        if not worker.daemon:  # multiprocessing's exit handler ends the others, but would wait for these
            worker.kill()
    atexit._run_exitfuncs()  # loggers such as wandb write their last records there
    os._exit(status)
