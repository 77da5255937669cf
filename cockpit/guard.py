"""Runs a server, and ends it with all its children when whoever holds this standard input has gone."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress


def main() -> None:
    try:
        server = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, process_group=0)
    except OSError as error:
        sys.exit(f"Cannot run {sys.argv[1]}: {error.strerror}.")

    def end(how: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, how)

    def outlive_nobody() -> None:
        os.read(0, 1)
        end(signal.SIGTERM)
        threading.Event().wait(3)
        end(signal.SIGKILL)

    threading.Thread(target=outlive_nobody, daemon=True).start()
    status = server.wait()
    end(signal.SIGKILL)
    sys.exit(status)


if __name__ == "__main__":
    main()
