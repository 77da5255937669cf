"""What can be done with the JSON Schema of an action."""

import random
from typing import Any

from jsonschema import Draft202012Validator
from referencing import Registry

Schema = dict[str, Any]

_DEEPEST = 12


class Undrawable(Exception):
    """The schema asks for something, such as free text, that chance cannot supply."""


def inlined(schema: Any, root: Schema, depth: int = 0) -> Any:
    """Without references, and without the titles that only lengthen a prompt."""
    if isinstance(schema, list):
        return [inlined(item, root, depth + 1) for item in schema]
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return {} if isinstance(schema, dict) else schema
    if isinstance(schema.get("$ref"), str):
        target: Any = root
        for key in schema["$ref"].split("/")[1:]:
            target = target.get(key, {})
        return inlined(target, root, depth + 1)
    return {
        key: inlined(value, root, depth + 1)
        for key, value in schema.items()
        if key != "$defs" and not (key == "title" and isinstance(value, str))
    }


def without_keys(schema: Schema, *keys: str) -> Schema:
    if "properties" not in schema:
        return schema
    return schema | {
        "properties": {key: value for key, value in schema["properties"].items() if key not in keys},
        "required": [key for key in schema.get("required", []) if key not in keys],
    }


def sole_text_field(schema: Schema | None) -> str | None:
    properties = (schema or {}).get("properties", {})
    if len(properties) != 1:
        return None
    [(name, kind)] = properties.items()
    return (
        name
        if isinstance(kind, dict) and kind.get("type") == "string" and not {"enum", "const"} & kind.keys()
        else None
    )


def text_description(schema: Schema | None, field: str | None) -> str:
    return str((schema or {}).get("properties", {}).get(field, schema or {}).get("description") or "")


def fits(value: Any, schema: Schema) -> bool:
    """A server's schema may be malformed, and then rules nothing out."""
    try:
        # With an empty registry, a reference in the schema is never fetched.
        return Draft202012Validator(schema, registry=Registry()).is_valid(value)
    except Exception:
        return True


def is_finite(schema: Any) -> bool:
    """Whether all that is required is a choice among listed values."""
    if not isinstance(schema, dict):
        return False
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return all(map(is_finite, options))
    if properties := schema.get("properties"):
        return all(is_finite(properties.get(name)) for name in schema.get("required") or properties)
    return bool({"enum", "const"} & schema.keys()) or schema.get("type") in ("boolean", "null")


def draw(schema: Any, chance: random.Random, filler: str | None = None) -> Any:
    """A random value that fits. Free text is `filler`, and cannot be drawn without one."""
    if not isinstance(schema, dict):
        raise Undrawable
    if "const" in schema:
        return schema["const"]
    if choices := schema.get("enum") or schema.get("examples"):
        return chance.choice(choices)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        for option in chance.sample(options, len(options)):
            try:
                return draw(option, chance, filler)
            except Undrawable:
                continue
        raise Undrawable
    match schema.get("type", "object" if "properties" in schema else None):
        case "object":
            return _draw_object(schema, chance, filler)
        case "array":
            return [draw(schema.get("items", {}), chance, filler) for _ in range(schema.get("minItems", 1))]
        case "integer" | "number":
            return _draw_number(schema, chance)
        case "boolean":
            return chance.random() < 0.5
        case "null":
            return None
        case "string" if filler is not None:
            return filler
    raise Undrawable


def _draw_object(schema: Schema, chance: random.Random, filler: str | None) -> dict[str, Any]:
    drawn = {}
    for name, kind in schema.get("properties", {}).items():
        try:
            drawn[name] = draw(kind, chance, filler if name in schema.get("required", []) else None)
        except Undrawable:
            if name in schema.get("required", []):
                raise
    return {name: value for name, value in drawn.items() if value is not None}


def _draw_number(schema: Schema, chance: random.Random) -> float:
    is_whole = schema["type"] == "integer"
    low = schema.get(
        "minimum", schema["exclusiveMinimum"] + is_whole if "exclusiveMinimum" in schema else None
    )
    high = schema.get(
        "maximum", schema["exclusiveMaximum"] - is_whole if "exclusiveMaximum" in schema else None
    )
    low = low if low is not None else 0 if high is None or high > 0 else high - 10
    high = low + 10 if high is None else high
    return chance.randint(int(low), int(high)) if is_whole else round(chance.uniform(low, high), 3)
