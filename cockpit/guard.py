"""A guard that runs a program, and ends all that it started once it ends or the guard's input closes."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_TO_END = 3


def guarded(*command: str | os.PathLike[str]) -> list[str | os.PathLike[str]]:
    """Return the command that runs this one under a guard. Start it in a new session, with a piped input."""
    return [sys.executable, "-P", "-m", __name__, *command]


def kill_descendants(pid: int) -> None:
    import psutil

    with suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                process.kill()


def main() -> None:
    if sys.platform == "linux":  # A process that detaches itself then becomes a child of this one.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        program = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, process_group=0, close_fds=False)
    except OSError as error:
        sys.exit(f"Cannot run {sys.argv[1]}: {error.strerror}.")
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # Those were passed on for the program alone.

    def end(how: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.killpg(program.pid, how)

    def end_when_input_closes() -> None:
        os.read(0, 1)
        end(signal.SIGTERM)
        time.sleep(_SECONDS_TO_END)
        end(signal.SIGKILL)

    threading.Thread(target=end_when_input_closes, daemon=True).start()
    while (ended := os.wait())[0] != program.pid:
        pass
    end(signal.SIGKILL)
    with suppress(ChildProcessError):  # No child is left.
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                kill_descendants(os.getpid())
                os.wait()
    sys.exit(os.waitstatus_to_exitcode(ended[1]))


if __name__ == "__main__":
    main()
