"""The signals that ask a run's process to pause. The processes that it forks keep the usual meaning."""

import os
import signal
import threading

from cockpit.runs import controls
from cockpit.runs.folder import Run

PAUSING = (signal.SIGTERM, signal.SIGHUP)  # at a logout or shutdown, systemd sends one and then the other


def pause_on_signals(run: Run) -> None:
    def pause(*_: object) -> None:
        controls.leave(run, controls.Request.PAUSE)

    # Blocked across a fork, or a terminate() that comes before the child has dropped the handler is lost.
    forking = threading.local()

    def block() -> None:
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, PAUSING)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def drop_handlers() -> None:
        for number in PAUSING:
            if signal.getsignal(number) is pause:
                signal.signal(number, signal.SIG_DFL)
        unblock()

    for number in PAUSING:
        signal.signal(number, pause)
    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=drop_handlers)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, PAUSING)


def defer_signals() -> None:
    """Until `pause_on_signals`, in this process or in the program that replaces it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, PAUSING)
