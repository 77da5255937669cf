"""The export process: `python -m cockpit.export REQUEST SCRATCH`, with JSON Lines out."""

import json
import os
import shutil
import signal
import sys
import traceback
from pathlib import Path

from cockpit.children import end_with_owner, private_output
from cockpit.export.request import ExportRequest, Form
from cockpit.imports import importing
from cockpit.models.failures import explain


def main(request: ExportRequest, scratch: Path) -> None:
    write = private_output()
    end_with_owner(lambda: _tidy_up(scratch))

    def say(event: str, text: str = "", **fields: str) -> None:
        write(event=event, text=text, **fields)

    try:
        with importing():
            from cockpit.export.exporting import export

        export(request, scratch, say)
        say("done")
    except Exception as error:
        traceback.print_exc()
        failure = explain(error, remedy_for_memory="Pause a run to free its device, or export the adapter.")
        say("error", cause=failure.cause, remedy=failure.remedy.replace("then resume", "then export again"))


def _tidy_up(scratch: Path) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    asked = json.loads(sys.argv[1])
    main(
        ExportRequest(**asked | {"form": Form(asked["form"]), "target": Path(asked["target"])}),
        Path(sys.argv[2]),
    )
