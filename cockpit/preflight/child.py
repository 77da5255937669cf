"""Asking a child process, for checks that import heavy libraries or run the user's code."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from cockpit.children import end_with_owner, private_output
from cockpit.errors import CockpitError, InputError
from cockpit.spec.devices import environment_for
from cockpit.text import one_line

Child = subprocess.Popen[str]


def ask(
    module: str,
    request: Any,
    environment: dict[str, str] | None = None,
    started: Callable[[Child], None] | None = None,
) -> Iterator[Any]:
    """The answers of a module that calls `serve`. By default it sees no GPU, so takes nothing from a run."""
    command, pipe = [sys.executable, "-P", "-m", module], subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=log, text=True, env=environment or environment_for(None)
        ) as child,
    ):
        assert child.stdout
        print(json.dumps(request), file=child.stdin, flush=True)
        if started:
            started(child)
        for line in map(json.loads, child.stdout):
            if "answer" in line:
                yield line["answer"]
            elif "key" in line:
                raise InputError(line["cause"], line["remedy"], key=line["key"])
            else:
                raise CockpitError(line["cause"], line["remedy"])
        if child.wait():
            log.seek(0)
            raise CockpitError(f"The check failed: {one_line(log.read()[-300:])}")


def serve(answers: Callable[[Any], Iterator[Any]]) -> None:
    say, request = private_output(), json.loads(sys.stdin.readline())
    end_with_owner()
    try:
        for answer in answers(request):
            say(answer=answer)
    except CockpitError as error:
        say(
            cause=error.cause,
            remedy=error.remedy,
            **{"key": error.key} if isinstance(error, InputError) else {},
        )
    os._exit(0)  # threads left by the user's code must not keep it
