"""From observations to the messages that the model reads."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from jinja2 import StrictUndefined, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from cockpit.data.rows import Message
from cockpit.envs.actions import ActionFormat
from cockpit.envs.interface import Step
from cockpit.envs.replies import lookup
from cockpit.errors import CockpitError, InputError, suggest
from cockpit.spec.env import Env

_JINJA = ImmutableSandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
_JINJA.filters["json"] = lambda value: json.dumps(value, ensure_ascii=False, default=str)
_template = lru_cache(_JINJA.from_string)
_condition = lru_cache(_JINJA.compile_expression)
_CUT = "\n[…]\n"
_LEAST_KEPT = 40


def check_templates(env: Env) -> None:
    for key, text, compiled in (
        ("template", env.template, _template),
        ("refused_when", env.refused_when, _condition),
    ):
        try:
            compiled(text or "0")
        except TemplateError as error:
            raise InputError(f"env.{key} is not valid Jinja: {error}.", key=f"env.{key}") from error


def instructions(env: Env, actions: ActionFormat, schema: dict[str, Any] | None) -> str:
    if env.system is not None:
        return env.system.strip()
    start = "You act in an environment. Each turn, read the observation and reply with"
    if actions.is_text:
        about = (schema or {}).get("properties", {}).get(actions.text_field, schema or {}).get("description")
        return f"{start} your action as plain text, and nothing else. {about or ''}".strip()
    shape = f" It must follow this schema:\n{json.dumps(schema, ensure_ascii=False)}" if schema else ""
    return f"{start} one action as a JSON object, and nothing else.{shape}"


def render(env: Env, step: Step) -> str:
    seen = step.observation
    if env.template:
        return _evaluate("template", _template(env.template).render, step).strip()
    if not isinstance(seen, dict):
        return _as_text(seen)
    shown = {name: lookup(step, name) for name in env.fields} if env.fields else seen
    return "\n".join(f"{name}: {_as_text(value)}" for name, value in shown.items() if value is not None)


def check_fields(env: Env, step: Step) -> None:
    """A field may appear only later in an episode, but one that is nearly another's name is a slip."""
    present = list(step.observation) if isinstance(step.observation, dict) else []
    missing = [name for name in env.fields or [] if name.partition(".")[0] not in present]
    for name in missing:
        nearest = suggest(name, [other for other in present if other not in (env.fields or [])])
        if nearest.startswith("Did") or missing == env.fields:
            raise InputError(f"The observation has no field {name}, which env.fields names.", nearest)


def is_refused(env: Env, step: Step) -> bool:
    return bool(env.refused_when and _evaluate("refused_when", _condition(env.refused_when), step))


def fitted(messages: list[Message], overflow: Callable[[list[Message]], int]) -> list[Message]:
    """Drop the oldest turns but the first, then the middle of what was observed.

    The instructions stay whole, and so does the cue to answer, which the chat template adds afterwards.
    """
    messages = list(messages)
    first = int(messages[0]["role"] == "system")
    while len(messages) > first + 3 and overflow(messages) > 0:
        del messages[first + 1 : first + 3]
    originals = [message["content"] for message in messages]
    kept = max(len(text) for text in originals[first:])
    while (excess := overflow(messages)) > 0:
        if kept <= _LEAST_KEPT:
            raise CockpitError(
                "The instructions leave no room for an observation.",
                f"Raise train.max_length by more than {excess}, or lower rl.max_new_tokens.",
            )
        kept = max(kept - max(excess, kept // 16), kept // 2, _LEAST_KEPT)
        for index, text in enumerate(originals[first:], first):
            if len(text) > kept:
                messages[index] = messages[index] | {
                    "content": text[: kept // 2] + _CUT + text[-(kept // 2) :]
                }
    return messages


def _evaluate(key: str, function: Callable[..., Any], step: Step) -> Any:
    fields = step.observation if isinstance(step.observation, dict) else {}
    try:
        return function(step.info | {"observation": step.observation} | fields | {"reward": step.reward or 0})
    except Exception as error:
        known = f"The observation's fields: {', '.join(fields)}." if fields else ""
        raise InputError(f"env.{key} failed: {error}.", known) from error


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
