"""The chat process: `python -m cockpit.generation.chat_process MODEL`, with JSON Lines in and out."""

import json
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any

from cockpit.children import private_output
from cockpit.imports import importing
from cockpit.models.download import fetch
from cockpit.models.failures import explain
from cockpit.runs.weights import find_weights


class Server:
    def __init__(self) -> None:
        self._write = private_output()
        self._questions = SimpleQueue[dict[str, Any]]()
        self._interrupted = threading.Event()
        threading.Thread(target=self._listen, daemon=True).start()

    def serve(self, model: str) -> None:
        with self._reporting():
            weights = find_weights(model)
            folder = fetch(weights, lambda share: self._say("status", text=f"downloading {share:.0%}"))
            self._say("status", text="loading")
            with importing():
                from cockpit.generation.chat_model import ChatModel

            chat_model = ChatModel(weights, folder)
            chat_model.tuned.eval()  # loads it before the first question
            self._say(
                "ready",
                system=chat_model.chat.system,
                tools=chat_model.chat.tools,
                has_base=chat_model.has_base,
                reasons=chat_model.chat.template.knows_reasoning,
            )
            while question := self._questions.get():
                with self._reporting():
                    chat_model.chat.tools = question["tools"]
                    for side, messages in question["conversations"].items():
                        watch = partial(self._stream, side)
                        ended = chat_model.answer(
                            side,
                            messages,
                            question["temperature"],
                            question["length"],
                            watch,
                            question["top_p"],
                        )
                        if not ended:
                            self._say(
                                "cut", side=side, text="stopped" if self._interrupted.is_set() else "length"
                            )
                        if self._interrupted.is_set():
                            break
                    self._say("done")

    def _stream(self, side: str, text: str) -> bool:
        self._say("text", side=side, text=text)
        return self._interrupted.is_set()

    def _listen(self) -> None:
        for request in map(json.loads, sys.stdin):
            if request.get("interrupt"):
                self._interrupted.set()
            else:
                self._interrupted.clear()
                self._questions.put(request)
        os._exit(0)  # the owner has gone, however it went

    def _say(self, event: str, **fields: Any) -> None:
        self._write(event=event, **fields)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            failure = explain(
                error, remedy_for_memory="Use a smaller model, or pause a run to free its device."
            )
            self._say("error", cause=failure.cause, remedy=failure.remedy)


if __name__ == "__main__":
    Server().serve(sys.argv[1])
    os._exit(1)
