"""The self-test's process: `python -m cockpit.selftest.process FOLDER ONLY FIRST`, with JSON Lines out."""

import os
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from cockpit.children import end_with_owner, private_output
from cockpit.selftest import numerics, speed, trained_runs
from cockpit.selftest.fixtures import Failed, Fixtures, Skipped, Timed, free_memory
from cockpit.selftest.runner import RESTART

CHECKS: dict[str, Callable[[Fixtures], str | Timed]] = numerics.CHECKS | trained_runs.CHECKS | speed.CHECKS
"""Each says what it found, or raises Failed or Skipped."""


def main(folder: str, only: str, first: str) -> None:
    say, fixtures = private_output(), Fixtures(Path(folder))
    end_with_owner()
    os.chdir(folder)
    for name in [name for name in CHECKS if only.lower() in name.lower()][int(first) :]:
        say(running=name)
        began, has_crashed = time.monotonic(), False
        try:
            status, detail = "passed", CHECKS[name](fixtures)
        except Skipped as reason:
            status, detail = "skipped", str(reason)
        except Failed as failure:
            status, detail = "failed", str(failure)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{Path(frame.filename).name}, line {frame.lineno}"
            status, detail, has_crashed = "failed", f"{type(error).__name__} in {place}: {error}", True
        found = asdict(detail) if isinstance(detail, Timed) else {"detail": detail}
        say(name=name, status=status, **found, seconds=round(time.monotonic() - began, 1))
        if has_crashed:  # after a CUDA error, nothing more works in this process
            os._exit(RESTART)
        free_memory()
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
