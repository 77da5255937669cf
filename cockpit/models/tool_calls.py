"""Finding the tool calls in a reply, in the format of the model's own family."""

import re
from typing import Any

from transformers.utils.chat_parsing import parse_response

from cockpit.data.formats.tools import calls
from cockpit.data.rows import BadRow
from cockpit.models.template import Tools

_AS_FUNCTION = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}
_JSON_CALL = {"repeats": True, "content": "json", "transform": _AS_FUNCTION}
# By what a chat template writes and a call begins with: TRL's name for the format, or a field of our own.
_FORMATS: dict[tuple[str, str], str | dict[str, Any]] = {
    ("<function=", "<tool_call>"): "qwen3_5_template",
    ("<arg_key>", "<tool_call>"): "glm4moe_template",
    ("<|tool_call>", "<|tool_call>"): "gemma4_template",
    ("<|tool_call_start|>", "<|tool_call_start|>"): "lfm2_2_5_template",
    ('"parameters": ', '{"name"'): _JSON_CALL
    | {
        "open_pattern": r'(?:<\|python_tag\|>)?\{"name":\s*"(?P<name>[^"]+)",\s*"parameters":\s*',
        "close_pattern": r"\}\s*$",
    },
    # gpt-oss names the function before or after the channel, and its template knows only the first.
    ("<|call|>", "to=functions."): _JSON_CALL
    | {
        "open_pattern": r"(?:<\|start\|>assistant)?(?:<\|channel\|>\w+)?\s*to=functions\.(?P<name>[^\s<]+)"
        r"(?:[^<]|<\|c\w+\|>)*<\|message\|>",
        "close_pattern": r"<\|call\|>",
    },
    ("[ARGS]", "[TOOL_CALLS]"): _JSON_CALL
    | {
        "open_pattern": r"\[TOOL_CALLS\](?P<name>[^\[]+)(?:\[CALL_ID\]\w+)?\[ARGS\]",
        "close_pattern": r"(?=\[TOOL_CALLS\])",
    },
    ("[TOOL_CALLS]", "[TOOL_CALLS]"): {"open": "[TOOL_CALLS]", "content": "json"},
    ("", "<tool_call>"): "qwen3_template",  # also that of templates which have none
}


def call_openers(template: str) -> list[str]:
    """What a reply may hold before it is known to be a call."""
    openers = [opener for written, opener in _FORMATS if written in template]
    return openers + ["<|start|>", "<|channel|>"] * ("to=functions." in openers)


def split_calls(template: str, answer: str, tools: Tools) -> tuple[str, list[dict[str, Any]]]:
    """The text beside the calls, and the calls. One that is malformed stays text."""
    for (written, opener), field in _FORMATS.items():
        if written not in template or opener not in answer:
            continue
        if isinstance(field, str):
            from trl import chat_template_utils  # slow to import

            field = getattr(chat_template_utils, field)["fields"]["tool_calls"]
        # The first call's place is kept out of the patterns' reach, as some would match prose too.
        start = answer.index(opener) if opener.startswith("<") else 0
        layout = {"start_anchor": "\0", "fields": {"tool_calls": field, "content": {"content": "text"}}}
        try:
            message = parse_response(answer[start:], layout, prefix="", tools=tools)
            found = calls(message.get("tool_calls"))
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError, BadRow, re.error):
            continue
        if found:
            return (answer[:start] + message.get("content", "")).strip(), found
    return answer, []
