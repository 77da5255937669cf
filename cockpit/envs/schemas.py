"""Simplifying the JSON Schema of an action, checking values against it, and drawing random ones."""

import random
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator
from referencing import Registry

from cockpit.data.schemas import Schema

_DEEPEST = 12


class Undrawable(Exception):
    """The schema asks for something, such as free text, that chance cannot supply."""


def inlined(schema: Any, root: Schema, depth: int = 0) -> Any:
    """Return the schema with its references resolved, and without titles, which only lengthen a prompt."""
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
    is_text = isinstance(kind, dict) and kind.get("type") == "string"
    return name if is_text and not {"enum", "const"} & kind.keys() else None


def text_description(schema: Schema | None, field: str | None) -> str:
    return str((schema or {}).get("properties", {}).get(field, schema or {}).get("description") or "")


def fits(value: Any, schema: Schema) -> bool:
    """Return whether the value fits. A server's schema may be malformed, and then rules nothing out."""
    try:
        # With an empty registry, a reference in the schema is never fetched.
        return Draft202012Validator(schema, registry=Registry()).is_valid(value)
    except Exception:
        return True


def is_finite(schema: Any) -> bool:
    """Return whether all that the schema requires is a choice among listed values."""
    if not isinstance(schema, dict):
        return False
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return all(map(is_finite, options))
    if properties := schema.get("properties"):
        return all(is_finite(properties.get(name)) for name in schema.get("required") or properties)
    return bool({"enum", "const"} & schema.keys()) or schema.get("type") in ("boolean", "null")


def draw(schema: Any, chance: random.Random, filler: str | None = None) -> Any:
    """Return a random value that fits. Free text is `filler`, and cannot be drawn without one."""
    if not isinstance(schema, dict):
        raise Undrawable
    if "const" in schema:
        return schema["const"]
    if choices := schema.get("enum") or schema.get("examples"):
        return chance.choice(choices)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        for option in chance.sample(options, len(options)):
            with suppress(Undrawable):
                return draw(option, chance, filler)
        raise Undrawable
    return _draw_by_type(schema, chance, filler)


def _draw_by_type(schema: Schema, chance: random.Random, filler: str | None) -> Any:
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
    gap = 1 if is_whole else 0
    low = schema.get("minimum", schema["exclusiveMinimum"] + gap if "exclusiveMinimum" in schema else None)
    high = schema.get("maximum", schema["exclusiveMaximum"] - gap if "exclusiveMaximum" in schema else None)
    if low is None:
        low = 0 if high is None or high > 0 else high - 10
    high = low + 10 if high is None else high
    return chance.randint(int(low), int(high)) if is_whole else round(chance.uniform(low, high), 3)
