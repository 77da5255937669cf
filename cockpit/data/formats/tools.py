"""Tools and calls, in OpenAI's shape with arguments as objects."""

import re
from typing import Any

from cockpit.data.formats.values import listed, parsed
from cockpit.data.rows import BadRow, ToolCall
from cockpit.data.schemas import Schema

_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "tuple": "array",
    "set": "array",
    "dict": "object",
}
_ALIASES = dict.fromkeys(("input_schema", "inputSchema", "parametersJsonSchema"), "parameters")


def call(name: Any, arguments: Any, call_id: Any = None) -> ToolCall:
    given = parsed(arguments, f"the arguments of {name}")
    if not isinstance(name, str) or not name or not isinstance(given, dict | None):
        raise BadRow("a tool call needs a name, and an object as its arguments.")
    made = ToolCall(type="function", function={"name": name, "arguments": given or {}})
    return {"id": call_id, **made} if call_id else made


def calls(value: Any) -> list[ToolCall]:
    items = [(item.get("function") or item, item.get("id")) for item in listed(value, "a tool call")]
    return [
        call(inner.get("name"), inner.get("arguments", inner.get("parameters")), id) for inner, id in items
    ]


def tools(value: Any) -> list[Schema]:
    functions = [
        function
        for tool in (parsed(tool, "a tool") for tool in listed(value, "tools"))
        for function in tool.get("functionDeclarations")
        or tool.get("function_declarations")
        or [tool.get("function", tool)]
    ]
    if not all(function.get("name") for function in functions):
        raise BadRow("a tool has no name.")
    return [{"type": "function", "function": _with_schema(function)} for function in functions]


def _with_schema(function: Schema) -> Schema:
    """Give a function a JSON schema. XLAM's is a bare map of Python's types, where a key may be `type`."""
    function = {_ALIASES.get(key, key): value for key, value in function.items() if key != "type"}
    given = parsed(function.get("parameters"), "a tool's parameters")
    if given is None:
        return function
    is_schema = not all(isinstance(value, dict) for value in given.values()) or (
        "properties" in given and not isinstance(given["properties"].get("type"), str)
    )
    if is_schema:
        return function | {"parameters": given}
    properties = {
        name: _json_type(str(about.get("type", ""))) | {k: v for k, v in about.items() if k != "type"}
        for name, about in given.items()
    }
    required = [
        name
        for name, about in given.items()
        if not re.search("optional|default", str(about.get("type")), re.IGNORECASE) and "default" not in about
    ]
    return function | {"parameters": {"type": "object", "properties": properties, "required": required}}


def _json_type(python_type: str) -> Schema:
    words = [word for word in re.findall("[a-z]+", python_type.lower()) if word not in ("optional", "union")]
    name = words[0] if words else "str"
    outer = name if name in _TYPES.values() else _TYPES.get(name, "string")
    has_items = outer == "array" and "[" in python_type
    return {"type": outer} | ({"items": _json_type(python_type.partition("[")[2])} if has_items else {})
