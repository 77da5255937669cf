"""The process behind eval, collect, predict, rescore and serve: `python -m cockpit.inference WORK`."""

import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from cockpit.children import as_message, end_with_owner, exit_process, private_output
from cockpit.imports import importing
from cockpit.inference.named_model import Status
from cockpit.inference.request import CollectRequest, EvalRequest
from cockpit.models.failures import explain
from cockpit.text import without_secrets

_SECONDS_BETWEEN_NEWS = 0.1


def work(name: str, request: dict[str, Any], status: Status, say: Callable[[str, Any], None]) -> Any:
    def note(text: str) -> None:
        say("note", without_secrets(text))

    if name == "serve":
        from cockpit.inference.serving import serve

        return serve(request, status, lambda url: say("ready", url))
    if name == "predict":
        from cockpit.inference.predicting import predict

        return predict(request, status, note)
    if name == "rescore":
        from cockpit.inference.rescoring import rescore

        return rescore(request, status, note)
    if name == "collect":
        from cockpit.inference.collecting import collect

        return collect(CollectRequest.model_validate(request), status, note)
    if request["tasks"]:
        with importing():
            from cockpit.inference.standard_tasks import run_tasks

        return run_tasks(EvalRequest.model_validate(request), status)
    from cockpit.inference.evaluating import evaluate

    return evaluate(EvalRequest.model_validate(request), status, note)


def main() -> None:
    write, request, lock = private_output(), json.loads(sys.stdin.readline()), threading.Lock()
    end_with_owner(lambda: os.killpg(0, signal.SIGKILL))
    last = "", 0.0

    def say(event: str, value: Any) -> None:
        with lock:
            write(event=event, value=value)

    def status(doing: str, share: float | None) -> None:
        nonlocal last
        if doing != last[0] or time.monotonic() - last[1] > _SECONDS_BETWEEN_NEWS:
            last = doing, time.monotonic()
            say("status", [doing, share])

    try:
        say("result", work(sys.argv[1], request, status, say))
    except Exception as error:
        traceback.print_exc()
        failure = explain(error, "Use a smaller model, or pause a run to free its device.")
        failure.remedy = failure.remedy.replace("resume the run", "try again")
        with lock:
            write(**as_message(failure))
    exit_process(0)


if __name__ == "__main__":
    main()
