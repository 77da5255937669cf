"""The signals that ask a run's process to pause. The processes that it forks keep the usual meaning."""

import os
import signal
import threading
from collections.abc import Callable

from cockpit.runs import controls
from cockpit.runs.folder import Run

# At a logout or shutdown, systemd sends SIGTERM and then SIGHUP. SIGINT is Ctrl-C in the foreground.
PAUSING = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def pause_on_signals(run: Run) -> None:
    on_pausing_signals(lambda: controls.leave(run, controls.Request.PAUSE))


def on_pausing_signals(act: Callable[[], None]) -> None:
    def pause(*_: object) -> None:
        act()

    # Blocked across a fork, or a terminate() that comes before the child has dropped the handler is lost.
    forking = threading.local()

    def block() -> None:
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, PAUSING)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def drop_handlers() -> None:
        for number in PAUSING:
            if signal.getsignal(number) is pause:
                signal.signal(
                    number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
                )
        unblock()

    for number in PAUSING:
        signal.signal(number, pause)
    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=drop_handlers)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, PAUSING)


def defer_signals() -> None:
    """Until `pause_on_signals`, in this process or in the program that replaces it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, PAUSING)
