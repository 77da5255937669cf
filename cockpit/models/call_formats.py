"""The ways in which models write tool calls.

transformers' response parser is not used. It ends a call at the first closing tag, even within an argument,
and it trims and retypes values before it has seen their schema.
"""

import ast
import json
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from cockpit.data.formats.tools import call, calls
from cockpit.data.rows import ToolCall
from cockpit.data.schemas import Schema, argument_schema, has_type, types_of
from cockpit.models.template import Tools

ReadBody = Callable[[re.Match[str], Tools], tuple[list[ToolCall], int]]
"""A function from a call's opening to the calls and their end. It raises ValueError if they are malformed."""

_JSON = json.JSONDecoder(strict=False)
_NAME = r"[^\s<>(){}\[\],'\"=]+"


@dataclass(frozen=True)
class CallFormat:
    opening: str
    """A pattern for the start of a call. Its group `name` is the tool's, unless the body has that."""
    read_body: ReadBody
    markers: tuple[str, ...]
    """What a reply may hold before it is known to be a call."""
    headers: str = "(?!)"
    """A pattern for what frames the text beside calls, in a format that has channels."""


def _after(pattern: str, text: str, position: int) -> re.Match[str]:
    if found := re.compile(pattern, re.DOTALL).match(text, position):
        return found
    raise ValueError(f"expected {pattern}")


def json_body(closing: str) -> ReadBody:
    """Return a reader of a JSON body: the arguments of a call that has been named, or else whole calls."""

    def read(opening: re.Match[str], tools: Tools) -> tuple[list[ToolCall], int]:
        text = opening.string
        value, end = _JSON.raw_decode(text, _after(r"\s*", text, opening.end()).end())
        found = [call(opening["name"], value)] if "name" in opening.re.groupindex else calls(value)
        return found, _after(closing, text, end).end()

    return read


@dataclass(frozen=True)
class _Arguments:
    """A body in which each argument is a key and then its value as text, with nothing in it escaped."""

    key: str
    value_end: str
    closing: str
    next_call: str
    read_value: Callable[[str, Schema], Any] = field(repr=False)

    def __call__(self, opening: re.Match[str], tools: Tools) -> tuple[list[ToolCall], int]:
        text, position = opening.string, opening.end()
        arguments: dict[str, Any] = {}
        while key := re.compile(self.key).match(text, position):
            schema = argument_schema(tools, opening["name"], key["key"])
            arguments[key["key"]], position = self._value(text, key.end(), schema)
        return [call(opening["name"], arguments)], _after(self.closing, text, position).end()

    def _value(self, text: str, start: int, schema: Schema) -> tuple[Any, int]:
        """Return a value and its end. It may spell a closing tag, so it ends only where the call goes on."""
        for ending in (rf"{self.closing}\s*(?:{self.next_call}|\Z)", self.closing):
            for end in re.compile(f"{self.value_end}(?={self.key}|{ending})").finditer(text, start):
                with suppress(ValueError):
                    return self.read_value(text[start : end.start()], schema), end.end()
        raise ValueError("a value never ends")


def _literal(text: str) -> Any:
    """Parse a value that a template has written as JSON, or as Python prints it."""
    with suppress(ValueError):
        return json.loads(text, parse_constant=_refuse, strict=False)
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text.strip())
        return json.loads(json.dumps(value, allow_nan=False))
    except (SyntaxError, TypeError, MemoryError) as error:
        raise ValueError("not a value") from error


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _by_schema(text: str, schema: Schema) -> Any:
    """Parse a value by its schema. Strings are bare, so nothing else tells the text 7 from the number."""
    types = types_of(schema)
    # Python would also read 0x10, (1, 2) and 1_000, which no template writes for a value.
    if re.fullmatch(r"\s*(?:[\[{].*|[-\d.eE+]+|true|false|null|True|False|None)\s*", text, re.DOTALL):
        with suppress(ValueError):
            value = _literal(text)
            if "string" not in types or (has_type(value, types) and text == text.strip()):
                return value
    return text


def _unescaped_literal(text: str, schema: Schema) -> Any:
    """Parse a value of LFM2.5's templates, which put a string between quotes, unescaped."""
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else _literal(text)


def _maybe_cdata(text: str, schema: Schema) -> Any:
    if text.startswith("<![CDATA["):
        return _after(r"<!\[CDATA\[(.*)\]\]>\Z", text, 0)[1]
    return _by_schema(text, schema)


def _marked_value(text: str, schema: Schema) -> Any:
    """Parse a value of DeepSeek V4, which follows the attribute that says whether it is a string."""
    is_string, _, value = text.partition('">')
    return value if is_string == "true" else _literal(value)


def _python_calls(
    read_value: Callable[[str, Schema], Any], marker: str, opening: str, ending: str, between: str
) -> CallFormat:
    """Return a format of calls as Python writes them. The last three are patterns."""
    next_call = rf"{between}\s*{_NAME}\("
    closing = rf"\)(?:\s*{ending}|(?={next_call}))"
    body = _Arguments(
        rf"(?:(?<=\()|,\s*)(?P<key>{_NAME})=",
        "",
        closing,
        rf"(?:{between}\s*)?{_NAME}\(|{opening}",
        read_value,
    )

    def read(start: re.Match[str], tools: Tools) -> tuple[list[ToolCall], int]:
        text, found, position = start.string, list[ToolCall](), start.end()
        while not found or text[position - 1] == ")":  # The last call has taken the ending too.
            some, position = body(_after(rf"(?:{between})?\s*(?P<name>{_NAME})\(", text, position), tools)
            found += some
        return found, position

    return CallFormat(opening, read, (marker,))


def _gemma_value(text: str, position: int) -> tuple[Any, int]:
    """Return a value and its end. Gemma writes JSON, but keys are bare and a token encloses each string."""
    position = _after(r"\s*", text, position).end()
    if text.startswith('<|"|>', position):
        string = _after(r'<\|"\|>(.*?)<\|"\|>(?=\s*[,}\]])', text, position)
        return string[1], string.end()
    if not text.startswith(("{", "["), position):
        scalar = _after(r"[^,}\]]+", text, position)
        return _literal(scalar[0]), scalar.end()
    is_object, items = text[position] == "{", list[tuple[str, Any]]()
    closing, position = re.compile(r"\s*}" if is_object else r"\s*]"), position + 1
    while not (end := closing.match(text, position)):
        separator = r"\s*," if items else ""
        key_pattern = r'\s*(?:<\|"\|>)?(.*?)(?:<\|"\|>)?:' if is_object else "()"
        key = _after(separator + key_pattern, text, position)
        value, position = _gemma_value(text, key.end())
        items.append((key[1], value))
    return dict(items) if is_object else [value for _, value in items], end.end()


def _gemma_body(opening: re.Match[str], tools: Tools) -> tuple[list[ToolCall], int]:
    arguments, end = _gemma_value(opening.string, opening.end())
    return [call(opening["name"], arguments)], _after(r"\s*<tool_call\|>", opening.string, end).end()


HERMES = CallFormat(r"<tool_call>", json_body(r"\s*(?:</tool_call>|\Z)"), ("<tool_call>",))
"""The format of Qwen up to version 3, and of templates which have none of their own."""

_LFM = "<|tool_call_start|>", r"<\|tool_call_start\|>\s*\[", r"\]\s*<\|tool_call_end\|>", ","
_OLMO = "<function_calls>", "<function_calls>", "</function_calls>", r"\n"
_MUSE_HEADER = r"(?:<\|eom\|>)?(?:<\|start\|>assistant)? ?[^\s<]+<\|message\|>"

FORMATS = (
    HERMES,
    CallFormat(  # Qwen3.5 and Nemotron
        r"<tool_call>\s*<function=(?P<name>[^\n>]+)>",
        _Arguments(
            r"\s*<parameter=(?P<key>[^>\n]+)>\n?",
            r"\n?</parameter>",
            r"\s*</function>\s*</tool_call>",
            "<tool_call>",
            _by_schema,
        ),
        ("<tool_call>",),
    ),
    CallFormat(  # GLM
        r"<tool_call>(?P<name>[^\s<{][^\s<]*)",
        _Arguments(
            r"\s*<arg_key>(?P<key>[^<]+)</arg_key>\s*<arg_value>",
            "</arg_value>",
            r"\s*</tool_call>",
            "<tool_call>",
            _by_schema,
        ),
        ("<tool_call>",),
    ),
    CallFormat(  # Muse
        r'(?:<atem:function_calls>\s*)?<atem:invoke name="(?P<name>[^"]+)">',
        _Arguments(
            r'\s*<atem:parameter name="(?P<key>[^"]+)">',
            "</atem:parameter>",
            r"\s*</atem:invoke>(?:\s*</atem:function_calls>)?",
            r"<atem:|<\|eom\|>|<\|start\|>",
            _by_schema,
        ),
        ("<atem:", " to="),
        _MUSE_HEADER,
    ),
    CallFormat(r"<\|tool_call>call:(?P<name>[^\s{]+)(?=\{)", _gemma_body, ("<|tool_call>",)),
    CallFormat(  # MiniCPM
        r'<function name="(?P<name>[^"]+)">',
        _Arguments(
            r'\s*<param name="(?P<key>[^"]+)">', "</param>", r"\s*</function>", "<function ", _maybe_cdata
        ),
        ("<function ",),
    ),
    CallFormat(  # DeepSeek V4.1
        r'(?:<｜DSML｜ calls>\s*)?<｜DSML｜ invoke name="(?P<name>[^"]+)">',
        _Arguments(
            r'\s*<｜DSML｜ parameter name="(?P<key>[^"]+)" string="',
            "</｜DSML｜ parameter>",
            r"\s*</｜DSML｜ invoke>(?:\s*</｜DSML｜ calls>)?",
            "<｜DSML｜",
            _marked_value,
        ),
        ("<｜DSML｜",),
    ),
    _python_calls(_unescaped_literal, *_LFM),
    _python_calls(lambda text, schema: _literal(text), *_LFM),
    _python_calls(lambda text, schema: _literal(text), *_OLMO),
    CallFormat(  # gpt-oss names the function before or after the channel. Its template knows only the first.
        r"(?:<\|start\|>assistant)?(?:<\|channel\|>\w+)?\s*to=functions\.(?P<name>[^\s<]+)"
        r"(?:[^<]|<\|c\w+\|>)*<\|message\|>",
        json_body(r"\s*(?:<\|call\|>)?"),
        ("<|start|>", "<|channel|>", " to=functions."),
        r"(?:<\|start\|>assistant)?<\|channel\|>commentary\s*<\|message\|>|<\|end\|>",
    ),
    CallFormat(  # Mistral
        r"\[TOOL_CALLS\](?P<name>[^\[]+)(?:\[CALL_ID\]\w+)?\[ARGS\]", json_body(""), ("[TOOL_CALLS]",)
    ),
    CallFormat(r"\[TOOL_CALLS\]", json_body(""), ("[TOOL_CALLS]",)),
    CallFormat(  # Llama 3
        r'(?:<\|python_tag\|>)?\{(?:"type":\s*"function",\s*)?"name":\s*"(?P<name>[^"]+)",\s*"parameters":',
        json_body(r"\s*\}"),
        ('{"name"', '{"type"', "<|python_tag|>"),
    ),
)
