"""What a tool's JSON schema says of its arguments."""

from typing import Any

Schema = dict[str, Any]

_TYPES: dict[type, tuple[str, ...]] = {
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    str: ("string",),
    list: ("array",),
    dict: ("object",),
    type(None): ("null",),
}


def parameters_of(tools: list[dict[str, Any]] | None, name: str) -> Schema:
    """Return the schema of a tool's arguments. It is empty for an unknown tool."""
    functions = (tool["function"] for tool in tools or ())
    return next((_as_schema(one.get("parameters")) for one in functions if one["name"] == name), {})


def argument_schema(tools: list[dict[str, Any]] | None, name: str, argument: str) -> Schema:
    return property_of(parameters_of(tools, name), argument)


def property_of(schema: Schema, name: str) -> Schema:
    return _as_schema(_as_schema(schema.get("properties")).get(name))


def items_of(schema: Schema) -> Schema:
    return _as_schema(schema.get("items"))


def types_of(schema: Schema) -> set[str]:
    """Return the JSON types that a schema allows. It is empty if the schema names none."""
    declared = schema.get("type") or []
    types = {str(name).lower() for name in (declared if isinstance(declared, list) else [declared])}
    for alternative in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        types |= types_of(_as_schema(alternative))
    for value in schema.get("enum") or ():
        types.add(_TYPES[type(value)][0])
    return types | {"null"} if types and schema.get("nullable") else types


def has_type(value: Any, types: set[str]) -> bool:
    return not types.isdisjoint(_TYPES[type(value)])


def _as_schema(value: Any) -> Schema:
    return value if isinstance(value, dict) else {}
