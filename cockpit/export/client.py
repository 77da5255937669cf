"""The owner's end of an export process. Loads no torch."""

import json
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import asdict

from cockpit.children import Child
from cockpit.errors import CockpitError
from cockpit.export.request import ExportRequest
from cockpit.home import home
from cockpit.launch.free_device import free_device


class Export:
    def __init__(self, request: ExportRequest) -> None:
        request.check()
        free = free_device()
        self.device = free.name
        target = request.target.resolve()
        # On the target's own file system, even where it is a mount point, so that moving is renaming.
        self._scratch = (target if target.exists() else target.parent) / f".export-{uuid.uuid4().hex[:8]}"
        self._log = home() / "export.log"
        asked = json.dumps(asdict(request) | {"target": str(target)})
        self._scratch.mkdir(parents=True)
        self._child = Child(
            "cockpit.export", asked, str(self._scratch), environment=free.environment, log=self._log
        )

    def events(self) -> Iterator[tuple[str, str]]:
        """("status", what it is doing) and ("result", a line of the outcome), until the export has ended."""
        for event in self._child.messages():
            if event["event"] == "done":
                return
            yield event["event"], event["text"]
        raise CockpitError("The export process ended, perhaps for lack of memory.", f"See {self._log}.")

    def close(self) -> None:
        """Ends it if it is still at work. Only a whole export is left behind."""
        self._child.close()
        shutil.rmtree(self._scratch, ignore_errors=True)
