"""Checking a rendering against what a row says."""

import json
from collections.abc import Iterator
from typing import Any

from cockpit.data.reasoning import split_reasoning
from cockpit.data.rows import Message
from cockpit.models.template import BREAK, Tools

_TEXT = {
    "system": "instructions",
    "user": "the user's text",
    "assistant": "the assistant's text",
    "tool": "a tool's result",
}


def omitted_from(rendered: str, message: Message) -> list[str]:
    """Return the kinds of thing that the message says and the rendering lacks."""
    return list(dict.fromkeys(kind for kind, text in _said(message) if not _holds(rendered, text)))


def omits_tools(rendered: str, tools: Tools) -> bool:
    functions = [tool["function"] for tool in tools or []]
    texts = (str(function.get(key) or "") for function in functions for key in ("name", "description"))
    return not all(_holds(rendered, text) for text in texts)


def _said(message: Message) -> Iterator[tuple[str, str]]:
    content, role = message["content"], message["role"]
    for text in [content] if isinstance(content, str) else [part.get("text", "") for part in content]:
        reasoning, answer = split_reasoning(text) if role == "assistant" else (None, text)
        yield "reasoning", reasoning or ""
        yield _TEXT[role], answer or ""
    yield "the speakers' names", str(message.get("name", "")) if role != "tool" else ""
    yield "reasoning", message.get("reasoning_content") or message.get("thinking") or ""
    for call in message.get("tool_calls", []):
        for text in (call["function"]["name"], *_texts_in(call["function"]["arguments"])):
            yield "a tool call", text


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts_in(inner)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _holds(rendered: str, text: str) -> bool:
    """Return whether the rendering holds the text, perhaps trimmed, or escaped as in JSON or Python."""
    text = text.strip()
    if text in rendered:
        return True
    text, squeezed = text.replace(BREAK, ""), "".join(rendered.replace(BREAK, "").split())
    spellings = (text, json.dumps(text, ensure_ascii=False)[1:-1], json.dumps(text)[1:-1], repr(text)[1:-1])
    return any("".join(spelling.split()) in squeezed for spelling in spellings)
