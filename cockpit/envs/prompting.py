"""Rendering observations as the messages that the model reads."""

import json
from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from jinja2 import StrictUndefined, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from cockpit.config.env import Env
from cockpit.data.rows import Message
from cockpit.data.schemas import Schema
from cockpit.envs.actions import ActionFormat
from cockpit.envs.history import news, without_duplicates
from cockpit.envs.interface import Step
from cockpit.envs.replies import lookup
from cockpit.envs.schemas import text_description
from cockpit.errors import CockpitError, InputError, suggest

_JINJA = ImmutableSandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
_JINJA.filters["json"] = lambda value: json.dumps(value, ensure_ascii=False, default=str)
_template = lru_cache(_JINJA.from_string)
_condition = lru_cache(_JINJA.compile_expression)
_CUT = "\n[…]\n"
_LEAST_KEPT = 40
_MESSAGE_KEYS = {"content", "role", "sender", "sender_id", "category"}


def check_templates(env: Env) -> None:
    for key, compiled in (("template", _template), ("refused_when", _condition)):
        try:
            compiled(getattr(env, key) or "0")
        except TemplateError as error:
            raise InputError(f"env.{key} is not valid Jinja: {error}.", key=f"env.{key}") from error


def instructions(env: Env, actions: ActionFormat, schema: Schema | None) -> str:
    if env.system is not None:
        return env.system.strip()
    start = "You act in an environment. Each turn, read the observation and reply with"
    if actions.is_text:
        about = text_description(schema, actions.text_field)
        return f"{start} your action as plain text, and nothing else. {about}".strip()
    shape = f" It must follow this schema:\n{json.dumps(schema, ensure_ascii=False)}" if schema else ""
    return f"{start} one action as a JSON object, and nothing else.{shape}"


def render(env: Env, step: Step) -> str:
    if env.template:
        return _evaluate("template", _template(env.template).render, step).strip()
    return _as_lines(_shown(env, step))


def render_news(env: Env, first: Step, previous: Step, step: Step, reply: str) -> str:
    """Render what a step adds to a transcript that already holds the steps from `first` to `previous`."""
    if env.template:
        return render(env, step)
    return _as_lines(news(_shown(env, first), _shown(env, previous), _shown(env, step), reply))


def check_fields(env: Env, step: Step) -> None:
    """Check env.fields. A field may appear later in an episode, but nearly another's name is a slip."""
    present = list(step.observation) if isinstance(step.observation, dict) else []
    missing = [name for name in env.fields or [] if name.partition(".")[0] not in present]
    missing = [name for name in missing if lookup(step, name) is None]
    for name in missing:
        nearest = suggest(name, [other for other in present if other not in (env.fields or [])])
        if nearest.startswith("Did") or missing == env.fields:
            raise InputError(f"The observation has no field {name}, which env.fields names.", nearest)


def is_refused(env: Env, step: Step) -> bool:
    return bool(env.refused_when and _evaluate("refused_when", _condition(env.refused_when), step))


def fitted(messages: list[Message], overflow: Callable[[list[Message]], int]) -> list[Message]:
    """Drop the oldest turns but the first, then the middle of what was observed.

    The instructions stay whole, and so does the generation prompt, which the chat template adds afterwards.
    """
    messages = list(messages)
    first = int(messages[0]["role"] == "system")

    def without(turns: int) -> list[Message]:
        return messages[: first + 1] + messages[first + 1 + 2 * turns :]

    if overflow(messages) <= 0:
        return messages
    droppable = max((len(messages) - first - 2) // 2, 0)
    messages = without(bisect_left(range(droppable), True, key=lambda turns: overflow(without(turns)) <= 0))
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
                shortened = text[: kept // 2] + _CUT + text[-(kept // 2) :]
                messages[index] = messages[index] | {"content": shortened}
    return messages


def _evaluate(key: str, function: Callable[..., Any], step: Step) -> Any:
    fields = step.observation if isinstance(step.observation, dict) else {}
    try:
        return function(step.info | {"observation": step.observation} | fields | {"reward": step.reward or 0})
    except Exception as error:
        known = f"The observation's fields: {', '.join(fields)}." if fields else ""
        raise InputError(f"env.{key} failed: {error}.", known) from error


def _shown(env: Env, step: Step) -> Any:
    if env.fields and isinstance(step.observation, dict):
        return {name: lookup(step, name) for name in env.fields}
    return step.observation


def _as_lines(seen: Any) -> str:
    if not isinstance(seen, dict):
        return "" if seen is None else _as_text(seen)
    fields = without_duplicates(seen)
    return "\n".join(f"{name}: {_as_text(value)}" for name, value in fields.items() if value is not None)


def _as_text(value: Any) -> str:
    if value and isinstance(value, list) and all(map(_is_message, value)):
        return "\n".join(map(_message_text, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _is_message(item: Any) -> bool:
    return isinstance(item, dict) and isinstance(item.get("content"), str) and item.keys() <= _MESSAGE_KEYS


def _message_text(message: Message) -> str:
    """Return a message as plain text, since JSON would escape its line breaks and quotes."""
    speaker = next((message[key] for key in ("role", "sender", "sender_id") if key in message), None)
    return ("" if speaker is None else f"({speaker}) ") + message["content"].strip()
