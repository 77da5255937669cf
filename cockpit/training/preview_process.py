"""The process behind `cockpit check`, `cockpit data --model` and the form's preview."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cockpit.children import as_message, private_output, remove_scratch
from cockpit.config.job import Data, Job
from cockpit.data.account import Account
from cockpit.data.reading import read_rows
from cockpit.data.rows import Unfit
from cockpit.imports import importing
from cockpit.models.download import fetch
from cockpit.models.failures import explain
from cockpit.preflight.child import serve
from cockpit.preflight.env_probe import trial_pool
from cockpit.runs.parent import weights_to_check
from cockpit.runs.weights import find_weights


def answers(request: dict[str, Any]) -> Iterator[Any]:
    try:
        if "job" in request:
            with importing():
                from cockpit.training.preview import preview
            yield preview(Job.model_validate(request["job"]), request["first_prompt"])
        elif "trial" in request:
            yield _trial(Job.model_validate(request["trial"]))
        else:
            yield from _rows(Data.model_validate(request["data"]), request["model"])
    except Exception as error:
        raise explain(error, "") from error


def _trial(job: Job) -> dict[str, Any]:
    start = replace(weights_to_check(job.model), trusts_code=job.trust_remote_code)
    base = fetch(start, lambda _: None)
    with TemporaryDirectory() as scratch, ExitStack() as stack:
        env_pool = stack.enter_context(trial_pool(job.env, job.rl)) if job.env else None
        with importing():
            from cockpit.training.trial import trial

        return trial(job, start, base, Path(scratch), env_pool, stack)


def _rows(data: Data, model: str) -> Iterator[dict[str, Any]]:
    weights = find_weights(model)
    base = fetch(weights, lambda _: None, with_weights=False)
    with importing():
        from cockpit.models.chat_format import ChatFormat
        from cockpit.models.examples import Encoder

    encoder = Encoder(ChatFormat.load(base, weights.adapter, weights.trusts_code), None, 10**9)
    account = Account()
    for place, row in islice(read_rows(data, None, account), data.rows):
        try:
            example = encoder.encode(row)
        except Unfit as reason:
            account.drop(str(reason), place)
            yield {"row": row | {"trained": [], "dropped": str(reason)}, "pieces": []}
        else:
            pieces = [encoder.pieces(tokens) for tokens in example.sequences]
            lost = {"lost": example.lost} if example.lost else {}
            yield {"row": row | {"trained": encoder.spans(example)} | lost, "pieces": pieces}
            for part in example.lost:
                account.lose(part, place)
    yield {"notes": list(account.lines().values())}


def serve_live() -> None:
    """A job a line, until the owner has gone."""
    say = private_output()
    with importing():
        from cockpit.training.preview import live_preview

    for request in map(json.loads, sys.stdin):
        try:
            say(answer=live_preview(Job.model_validate(request["job"]), request["with_rows"]))
        except Exception as error:
            say(**as_message(explain(error, "")))
    remove_scratch()


if __name__ == "__main__":
    serve_live() if sys.argv[1:] else serve(answers)
