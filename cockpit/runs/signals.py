"""How a run's processes end: the signals that ask for a pause, and exiting without waiting for threads."""

import atexit
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from typing import NoReturn

from cockpit.runs import controls
from cockpit.runs.folder import Run

# At a logout or shutdown, systemd sends SIGTERM and then SIGHUP. SIGINT is Ctrl-C in the foreground.
PAUSING = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
_SECONDS_FOR_EXIT_HANDLERS = 60


def pause_on_signals(run: Run) -> None:
    on_pausing_signals(lambda: controls.leave(run, controls.Control.PAUSE))


def on_pausing_signals(act: Callable[[], None]) -> None:
    def pause(*_: object) -> None:
        act()

    # Signals are blocked across a fork, or a terminate() before the child drops the handler would be lost.
    forking = threading.local()

    def block() -> None:
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, PAUSING)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def drop_handlers() -> None:
        for number in PAUSING:
            if signal.getsignal(number) is pause:
                default = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
                signal.signal(number, default)
        unblock()

    for number in PAUSING:
        signal.signal(number, pause)
    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=drop_handlers)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, PAUSING)


def defer_signals() -> None:
    """Block the pausing signals until this process, or its replacement, calls `pause_on_signals`."""
    signal.pthread_sigmask(signal.SIG_BLOCK, PAUSING)


def end_with_owner(last_act: Callable[[], None]) -> None:
    def wait() -> None:
        os.read(0, 1)  # This returns when the owner has gone, however it went.
        last_act()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def exit_process(status: int) -> NoReturn:
    """Exit as a script does, but without waiting for threads or workers that the user's code has left."""
    threading.Timer(_SECONDS_FOR_EXIT_HANDLERS, os._exit, [status]).start()
    for worker in multiprocessing.active_children():
        if not worker.daemon:  # multiprocessing's exit handler ends the others, but would wait for these.
            worker.kill()
    atexit._run_exitfuncs()  # Loggers such as wandb write their last records there.
    os._exit(status)
