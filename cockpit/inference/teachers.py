"""What `cockpit collect` plays with: a model, a run, a URL, or a function of the user's."""

import asyncio
import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cockpit.config.paths import split_function
from cockpit.data.formats.messages import messages as read_messages
from cockpit.data.formats.values import as_json_text
from cockpit.data.kinds import as_written
from cockpit.data.rows import BadRow, Message, Row, text_of
from cockpit.errors import CockpitError
from cockpit.generation.named_model import NamedModel, Status
from cockpit.generation.text_policies import ScriptedPolicy
from cockpit.inference.request import CollectRequest
from cockpit.rollouts.episode import Turn
from cockpit.rollouts.scheduler import Policy
from cockpit.runs.kept_answers import Reuse
from cockpit.text import one_line
from cockpit.usercode.functions import accepted, describe, load_function


@dataclass
class Teacher:
    """A policy that is shown what the student will be: a long episode is cut to the student's room."""

    policy: Policy
    student_overflow: Callable[[list[Message]], int]
    is_repeatable = False

    def submit(
        self, conversations: Sequence[list[Message]], seeds: Sequence[int] | None, rows: Sequence[Row] = ()
    ) -> list[Future[Turn]]:
        return self.policy.submit(conversations, seeds, rows)

    def wait(self, futures: Collection[Future[Any]]) -> None:
        self.policy.wait(futures)

    def overflow(self, messages: list[Message], *, greedy: bool = False) -> int:
        return self.student_overflow(messages)


@contextmanager
def teacher_policy(request: CollectRequest, length: int, reuse: Reuse, status: Status) -> Iterator[Policy]:
    assert request.teacher
    if function := split_function(request.teacher):
        yield ScriptedPolicy(_scripted(*function))
        return
    usual = 0.7 if request.tries > 1 else 0.0
    temperature = usual if request.temperature is None else request.temperature
    model = NamedModel(request.teacher, status, request.key_env)
    with model.policy(length, temperature, reuse) as policy:
        policy.loaded()  # The thread that loads a model does its sampling.
        yield policy


def _scripted(file: Path, name: str) -> Callable[[list[Message], Row], Turn]:
    function, loop = load_function(file, name), asyncio.Runner()

    def reply(messages: list[Message], row: Row) -> Turn:
        offered = {"messages": messages, "prompt": text_of(messages[-1]), "tools": row.get("tools")}
        written = row.get("row") or as_written(row)
        offered |= {"observation": written.get("observation"), "row": written}
        try:
            named = accepted(function, deepcopy(offered))
            said = function(**named) if named else function(deepcopy(messages))
            said = loop.run(said) if inspect.iscoroutine(said) else said
        except (Exception, SystemExit) as error:
            remedy = f"It can take these: {', '.join(offered)}."
            raise CockpitError(f"The teacher raised {describe(error, file)}.", remedy) from error
        try:
            return _as_turn(said, messages)
        except (BadRow, ValueError) as error:
            remedy = "It must return text, an action as a dict, or a message with tool_calls."
            raise CockpitError(f"The teacher returned {one_line(repr(said), 60)}.", remedy) from error

    return reply


def _as_turn(said: Any, asked: list[Message]) -> Turn:
    if said is None:
        raise ValueError
    if not (isinstance(said, dict) and (said.get("role") == "assistant" or "tool_calls" in said)):
        return Turn.written(text_of(asked[-1]), as_json_text(said))
    [message] = read_messages([said | {"role": "assistant"}])
    reasoning = message.get("reasoning_content", "")
    return Turn.of_parts(asked, reasoning, text_of(message), message.get("tool_calls", []))
