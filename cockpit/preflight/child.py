"""Asking a child process, for checks that import heavy libraries or run the user's code."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from cockpit.children import Child, as_message, end_with_owner, private_output
from cockpit.config.devices import environment_for
from cockpit.errors import CockpitError
from cockpit.text import one_line


def ask(
    module: str,
    request: Any,
    environment: dict[str, str] | None = None,
    started: Callable[[Child], None] | None = None,
) -> Iterator[Any]:
    """The answers of a module that calls `serve`. By default it sees no GPU, so takes nothing from a run."""
    with closing(Child(module, environment=environment or environment_for(None), log=None)) as child:
        child.send(request)
        if started:
            started(child)
        yield from (message["answer"] for message in child.messages())
        if child.wait():
            raise CockpitError(f"The check failed: {one_line(' '.join(child.log.lines())[-300:])}")


def serve(answers: Callable[[Any], Iterator[Any]]) -> None:
    say, request = private_output(), json.loads(sys.stdin.readline())
    end_with_owner()
    try:
        for answer in answers(request):
            say(answer=answer)
    except CockpitError as error:
        say(**as_message(error))
    os._exit(0)  # threads left by the user's code must not keep it
