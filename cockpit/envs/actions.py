"""From a model's reply to an action."""

import json
import math
from dataclasses import dataclass
from typing import Any, Self

from cockpit.envs.interface import Action
from cockpit.envs.schemas import sole_text_field
from cockpit.errors import InputError
from cockpit.spec.env import Env


class Unparsable(Exception):
    """Its message is shown to the model."""


@dataclass(frozen=True)
class ActionFormat:
    is_text: bool
    text_field: str | None
    forbidden_keys: frozenset[str]

    @classmethod
    def of(cls, env: Env, schema: dict[str, Any] | None, is_remote: bool) -> Self:
        field = env.text_field or sole_text_field(schema)
        is_bare_text = (schema or {}).get("type") == "string"
        is_text = env.actions == "text" or (env.actions == "auto" and (field is not None or is_bare_text))
        if is_text and is_remote and not (field or is_bare_text):
            raise InputError("It is not known under which key the server takes text.", "Set env.text_field.")
        return cls(
            is_text, field if is_text else None, frozenset({env.session_key, "session_id", "episode_id"})
        )

    def parse(self, reply: str) -> Action:
        said = reply.rpartition("</think>")[2].strip()
        if said.startswith("<think>"):
            raise Unparsable("The reply ended before an action.")
        if not self.is_text:
            return {key: value for key, value in find_object(said).items() if key not in self.forbidden_keys}
        if not said:
            raise Unparsable("The reply was empty.")
        return {self.text_field: said} if self.text_field else said

    def write(self, action: Action) -> str:
        """The reply that would give `action`."""
        if isinstance(action, str):
            return action
        return str(action[self.text_field]) if self.text_field else json.dumps(action, sort_keys=True)


def find_object(text: str) -> dict[str, Any]:
    """The first JSON object, in prose or a code fence. A piece of a broken one does not count."""
    decoder = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
    start = text.find("{")
    while start >= 0:
        try:
            return decoder.raw_decode(text, start)[0]
        except (ValueError, RecursionError):
            start = text.find("{", _end_of_braces(text, start))
    raise Unparsable("The reply held no valid JSON object.")


def _end_of_braces(text: str, start: int) -> int:
    depth = 0
    for index in range(start, len(text)):
        depth += {"{": 1, "}": -1}.get(text[index], 0)
        if depth == 0:
            return index
    return len(text)


def _finite(literal: str) -> float:
    if not math.isfinite(float(literal)):
        raise ValueError(f"{literal} is not JSON")
    return float(literal)
