"""Lists of messages, as OpenAI's two APIs, Anthropic, Gemini, Bedrock and ShareGPT spell them."""

import re
from dataclasses import dataclass, field
from typing import Any

from cockpit.data.formats.tools import call, calls
from cockpit.data.formats.values import as_json_text, as_text, listed, truth
from cockpit.data.reasoning import split_reasoning
from cockpit.data.rows import BadRow, Message, ToolCall, joined

_ROLES = {
    "system": "system developer",
    "user": "user human prompter",
    "assistant": "assistant gpt chatgpt model bot chatbot ai function_call tool_call",
    "tool": "tool function observation ipython function_response tool_response tool_result",
}
_ROLE_OF = {name: role for role, names in _ROLES.items() for name in names.split()}
_REASONING = ("reasoning_content", "thinking", "reasoning")
_WEIGHTS = ("weight", "loss", "loss_weight", "loss_scale", "loss_mask", "step_loss_mask")
_IS_TRAINED = ("train", "training", "trainable")
_WRITTEN_LIST = re.compile(r"""\s*\[?\s*\{\s*["'](role|from|content|value)["']\s*:""")
_WRITTEN_SPEAKER = re.compile(r"""["'](role|from)["']\s*:\s*["'](user|human|assistant|gpt|system)["']""")

_TEXT_PARTS = ("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal")
_IMAGE_PARTS = ("image", "image_url", "input_image", "inline_data", "file_data")
_REASONING_PARTS = ("reasoning", "thinking", "redacted_thinking", "reasoning_content")
_CALL_PARTS = ("tool_call", "tool_use", "function_call")
_RESULT_PARTS = ("tool_result", "function_response", "function_call_output", "tool_response")
_PARTS = (*_TEXT_PARTS, *_IMAGE_PARTS, *_REASONING_PARTS, *_CALL_PARTS, *_RESULT_PARTS)


@dataclass
class _Contents:
    """All that a list of typed parts can hold."""

    parts: list[dict[str, Any]] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    results: list[Message] = field(default_factory=list)

    @property
    def content(self) -> str | list[dict[str, Any]]:
        has_image = any(part["type"] == "image" for part in self.parts)
        return self.parts if has_image else "\n".join(part["text"] for part in self.parts)


def messages(value: Any, what: str = "the messages") -> list[Message]:
    found: list[Message] = []
    for message in (message for item in listed(value, what) for message in _messages_of(item)):
        # Some formats give a turn's reasoning, its text and each of its calls as separate items.
        last = found[-1] if found else {"role": None}
        is_same_turn = last["role"] == message["role"] == "assistant" and (
            message.get("tool_calls") if last["content"] or last.get("tool_calls") else True
        )
        if is_same_turn and last.get("weight") == message.get("weight"):
            found[-1] = joined(last, message)
        else:
            found.append(message)
    return found


def are_messages(value: Any) -> bool:
    if isinstance(value, str):
        return bool(_WRITTEN_LIST.match(value) and _WRITTEN_SPEAKER.search(value))
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and (
        str(first.get("role") or first.get("from")).lower() in _ROLE_OF
        or first.get("type") in (*_REASONING_PARTS, *_CALL_PARTS, *_RESULT_PARTS)
    )


def turns(value: Any, role: str, column: str) -> list[Message]:
    """Return the value's messages, or any other value as one message from `role`."""
    if are_messages(value):
        return messages(value)
    if _are_parts(value):
        return messages([{"role": role, "content": value}])
    return [{"role": role, "content": as_text(value, column)}]


def said(role: str, content: Any) -> Message:
    return {"role": role, "content": as_text(content)}


def content_of(content: Any, role: str = "user") -> str | list[dict[str, Any]]:
    """Return text, or typed parts if there is an image. An image part may still hold its image."""
    return _contents(content, role).content


def is_plain(message: Any) -> bool:
    """Return whether a message is already in our own form, and so needs no work."""
    return (
        type(message) is dict
        and len(message) == 2
        and message.get("role") in ("system", "user", "assistant")
        and type(message.get("content")) is str
    )


def _messages_of(item: Any) -> list[Message]:
    if not isinstance(item, dict):
        raise BadRow("a message must be an object with a role and content.")
    if is_plain(item):
        return [dict(item)]
    item = {key.lower(): value for key, value in item.items() if value is not None}
    speaker = str(item.get("role") or item.get("from") or "").strip().lower()
    if not speaker and {"input", "output"} <= item.keys():  # XTuner writes an exchange so.
        parts = (("system", "system"), ("user", "input"), ("assistant", "output"))
        return [said(role, item[key]) for role, key in parts if item.get(key)]
    if not speaker and item.get("type") in _PARTS:  # It is an item of the Responses API.
        speaker, item = "assistant", {"content": [item]}
    speaker = speaker or ("user" if "parts" in item else str(item.get("type")))
    if speaker not in _ROLE_OF:
        raise BadRow(f"a message has the role {speaker}, which is none of {', '.join(_ROLES)}.")
    role = _ROLE_OF[speaker]
    given = next((item[key] for key in ("content", "value", "parts", "text", "refusal") if key in item), None)
    found = _written_calls(given) if speaker in _CALL_PARTS else _contents(given, role)
    found.calls += calls(item.get("tool_calls") or item.get("function_call"))
    found.reasoning[:0] = dict.fromkeys(as_text(item[key]) for key in _REASONING if item.get(key))
    optional = {
        "tool_calls": found.calls,
        "reasoning_content": "\n\n".join(filter(None, found.reasoning)),
        "name": item.get("name"),
        "tool_call_id": item.get("tool_call_id"),
    }
    message: Message = {"role": role, "content": found.content} | {k: v for k, v in optional.items() if v}
    if role == "assistant" and (weight := _weight(item)) != 1:
        message["weight"] = weight
    is_only_results = found.results and not (found.parts or found.calls)
    return found.results if is_only_results else [*found.results, message]


def _weight(item: Message) -> float:
    if item.keys().isdisjoint(("masked", *_WEIGHTS, *_IS_TRAINED)):
        return 1
    if truth(item.get("masked")) or any(truth(item.get(key)) is False for key in (*_WEIGHTS, *_IS_TRAINED)):
        return 0
    return next((item[key] for key in _WEIGHTS if type(item.get(key)) in (int, float)), 1)


def _written_calls(given: Any) -> _Contents:
    """Read ShareGPT's function_call turn: JSON, maybe after reasoning. Other text is what the model says."""
    if not isinstance(given, str):
        return _Contents(calls=calls(given))
    reasoning, rest = split_reasoning(given)
    if rest and rest.lstrip().startswith(("{", "[")):
        return _Contents(reasoning=[reasoning or ""], calls=calls(rest))
    return _Contents([{"type": "text", "text": given}])


def _are_parts(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(_kind(part) in _PARTS for part in value)


def _contents(content: Any, role: str) -> _Contents:
    content = content.get("parts", [content]) if role != "tool" and isinstance(content, dict) else content
    if role == "tool" and not _are_parts(content):
        content = as_json_text(content)
    if not isinstance(content, list):
        text = as_text(content)
        return _Contents([{"type": "text", "text": text}] if text else [])
    found = _Contents()
    for part in content:
        _add(found, {"text": part} if isinstance(part, str) else part)
    return found


def _kind(part: Any) -> str | None:
    """Return a part's type. Gemini's and Bedrock's parts have none, and are known by their key."""
    if not isinstance(part, dict):
        return None
    if "type" in part:
        return str(part["type"])
    if part.get("thought") is True:
        return "thinking"
    keys = _snake_keys(part).keys() - {"thought", "thought_signature"}
    return keys.pop() if len(keys) == 1 else None


def _snake_keys(part: dict[str, Any]) -> dict[str, Any]:
    return {re.sub("(?<=[a-z])([A-Z])", r"_\1", key).lower(): value for key, value in part.items()}


def _add(found: _Contents, part: Any) -> None:
    kind = _kind(part)
    if kind not in _PARTS:
        if not (isinstance(part, dict) and "type" in part):
            as_text([part])  # This raises the error for a list where text belongs.
        raise BadRow(f"a message has a part of type {kind}; only text, images and tools can be trained on.")
    part = _snake_keys(part)
    value = next((part[key] for key in ("text", "value", kind) if part.get(key) is not None), None)
    if kind in _TEXT_PARTS:
        text = as_text(part.get("content") if value is None else value)
        found.parts.append({"type": "text", "text": text})
    elif kind in _IMAGE_PARTS:
        keys = ("image", "image_url", "url", "path", "source")
        image = next((part[key] for key in keys if part.get(key)), value)
        found.parts.append({"type": "image"} | ({"image": _image(image)} if image else {}))
    elif kind in _REASONING_PARTS:
        while isinstance(value, dict):  # Bedrock nests it under reasoningText.
            value = value.get("text") or value.get("reasoningText")
        found.reasoning.append(str(content_of(value or part.get("content") or part.get("summary"))))
    elif kind in _CALL_PARTS:
        found.calls += _call_part(part if value is None else value)
    else:
        found.results.append(_result_part(_snake_keys(value) if isinstance(value, dict) else part))


def _image(image: Any) -> Any:
    inner = _snake_keys(image) if isinstance(image, dict) else {}
    return f"data:image;base64,{inner['data']}" if "data" in inner else inner.get("file_uri", image)


def _call_part(part: Any) -> list[ToolCall]:
    if not isinstance(part, dict) or "function" in part:
        return calls(part)
    own = _snake_keys(part)
    arguments = next((own[key] for key in ("arguments", "input", "args") if key in own), None)
    return [call(own.get("name"), arguments, own.get("call_id") or own.get("tool_use_id") or own.get("id"))]


def _result_part(part: dict[str, Any]) -> Message:
    given = next((part[key] for key in ("content", "output", "response", "value") if key in part), None)
    link = next((part[k] for k in ("tool_use_id", "call_id", "tool_call_id", "id") if part.get(k)), None)
    about = {"name": part.get("name"), "tool_call_id": link}
    return {"role": "tool", "content": content_of(given, "tool")} | {k: v for k, v in about.items() if v}
