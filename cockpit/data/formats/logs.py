"""Logged API calls: a request, with the response beside it or around it."""

from typing import Any

from cockpit.data.formats.messages import are_messages, messages
from cockpit.data.formats.values import listed
from cockpit.data.rows import BadRow, Message, Row

_REQUESTS = ("messages", "contents", "input")
_RENAMED = {"contents": "messages", "systemInstruction": "system", "system_instruction": "system"}


def unlogged(row: Row) -> Row:
    """A logged call as an ordinary row with `messages`. Any other row is left as it is."""
    for key in ("request", "body"):
        if isinstance(row.get(key), dict) and row[key].keys() & set(_REQUESTS):
            row = {name: value for name, value in row.items() if name != key} | row[key]
    if isinstance(row.get("contents"), list):
        settings = row["config"] if isinstance(row.get("config"), dict) else {}
        row = {_RENAMED.get(name, name): value for name, value in (settings | row).items()}
    response = row.get("response")
    response = response.get("body", response) if isinstance(response, dict) else row
    asked = row.get("messages") or row.get("input") or row.get("prompt")
    if not asked or (answer := _answer(response, is_nested=response is not row)) is None:
        return row
    before = messages([{"role": "user", "content": asked}] if not are_messages(asked) else asked)
    rest = {key: value for key, value in row.items() if key not in ("input", "output", "response", "prompt")}
    return rest | {"messages": before + answer}


def _answer(response: dict[str, Any], is_nested: bool) -> list[Message] | None:
    for key, inner in (("choices", "message"), ("candidates", "content")):
        options = response.get(key)
        if isinstance(options, list) and options and isinstance(options[0], dict) and inner in options[0]:
            if len(options) > 1:
                raise BadRow(f"its response has {len(options)} {key}. Keep the one to learn.")
            return messages([{"role": "assistant"} | options[0][inner]])
    output = response.get("output")
    if isinstance(output, dict) and isinstance(output.get("message"), dict):  # Bedrock
        return messages(output["message"])
    if isinstance(output, list) and output and all(isinstance(item, dict) for item in output):
        return messages(output) if are_messages(output) and "type" in output[0] else None
    is_anthropic = response.get("role") == "assistant" or (is_nested and "content" in response)
    if is_anthropic and isinstance(response.get("content"), list):
        return messages([{"role": "assistant", "content": listed(response["content"], "content")}])
    return None
