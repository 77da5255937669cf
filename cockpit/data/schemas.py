"""What a tool's JSON schema says of its arguments."""

from typing import Any

Schema = dict[str, Any]

_DEEPEST = 4
_TYPES: dict[type, tuple[str, ...]] = {
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    str: ("string",),
    list: ("array",),
    dict: ("object",),
    type(None): ("null",),
}


def parameters_of(tools: list[Schema] | None, name: str) -> Schema:
    """Return the schema of a tool's arguments. It is empty for an unknown tool."""
    functions = (tool["function"] for tool in tools or ())
    schema = next((_as_schema(one.get("parameters")) for one in functions if one["name"] == name), {})
    return _resolved(schema, schema, frozenset())


def argument_schema(tools: list[Schema] | None, name: str, argument: str) -> Schema:
    return property_of(parameters_of(tools, name), argument)


def property_of(schema: Schema, name: str) -> Schema:
    return _as_schema(_as_schema(_keyword(schema, "properties")).get(name))


def items_of(schema: Schema) -> Schema:
    return _as_schema(_keyword(schema, "items"))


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


def _keyword(schema: Schema, name: str) -> Any:
    """Return a keyword of the schema or of one of its alternatives, as where a value may also be null."""
    alternatives = (one for key in ("anyOf", "oneOf", "allOf") for one in schema.get(key, ()))
    return next((one[name] for one in map(_as_schema, (schema, *alternatives)) if name in one), None)


def _resolved(value: Any, root: Schema, open_references: frozenset[str]) -> Any:
    """Return a schema with its `$ref`s written out, as far as none refers to itself."""
    if isinstance(value, list):
        return [_resolved(item, root, open_references) for item in value]
    if not isinstance(value, dict):
        return value
    reference = value.get("$ref")
    if isinstance(reference, str) and reference not in open_references and len(open_references) < _DEEPEST:
        target = root
        for part in reference.split("/")[1:]:
            target = _as_schema(target.get(part))
        value, open_references = target | value, open_references | {reference}
    return {key: _resolved(item, root, open_references) for key, item in value.items() if key != "$defs"}


def _as_schema(value: Any) -> Schema:
    return value if isinstance(value, dict) else {}
