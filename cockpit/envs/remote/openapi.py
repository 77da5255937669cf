"""What a server says of its requests: in its OpenAPI document, or else in its validation errors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cockpit.data.schemas import Schema
from cockpit.envs.guessing import FILLER, options_in
from cockpit.envs.schemas import inlined

# Each key is the first word of one of pydantic's error types, such as int_parsing.
_TYPES = {
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
    "model": "object",
}
_ROUNDS = 6


@dataclass(frozen=True)
class Operation:
    body: Schema
    query: Schema
    """The schema of each parameter in the URL, by name."""

    @property
    def arguments(self) -> Schema:
        return self.body.get("properties", {}) | self.query


def operation_of(openapi: dict[str, Any], path: str) -> Operation:
    operation = inlined(openapi.get("paths", {}).get(path, {}).get("post", {}), openapi, depth=-6)
    body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
    # An optional body is a choice between the model and null.
    models = [kind for kind in body.get("anyOf", []) if kind.get("type") != "null"]
    parameters = [p for p in operation.get("parameters", []) if p.get("in", "query") == "query"]
    query = {parameter.get("name"): parameter.get("schema", {}) for parameter in parameters}
    return Operation(models[0] if len(models) == 1 else body, query)


def schema_from_errors(post: Callable[[dict[str, Any]], tuple[int, Any]]) -> Schema | None:
    """Learn a schema: post an empty body, and fill in each field that a 422 names until none is new."""
    schema: Schema = {"type": "object"}
    for _ in range(_ROUNDS):
        status, reply = post(_trial_value(schema))
        errors = reply.get("detail", reply.get("errors")) if isinstance(reply, dict) else reply
        if status not in (400, 422) or not isinstance(errors, list):
            break
        known = repr(schema)
        for error in errors:
            if isinstance(error, dict) and isinstance(error.get("loc"), list):
                _learn(schema, error)
        if repr(schema) == known:
            break
    return schema if "properties" in schema else None


def _learn(schema: Schema, error: dict[str, Any]) -> None:
    place = error["loc"][1:] if error["loc"][:1] == ["body"] else error["loc"]
    if not place or place[0] == "query" or not all(isinstance(name, str) for name in place):
        return
    for name in place:
        schema["type"] = "object"
        if name not in schema.setdefault("properties", {}):
            schema["properties"][name] = {"type": "string"}
            schema.setdefault("required", []).append(name)
        schema = schema["properties"][name]
    if kind := _TYPES.get(str(error.get("type")).partition("_")[0]):
        schema["type"] = kind
    elif options := options_in(str(error.get("msg"))):
        is_numeric = all(option.isdecimal() for option in options) and "'" not in str(error.get("msg"))
        schema |= {"type": "integer", "enum": list(map(int, options))} if is_numeric else {"enum": options}


def _trial_value(schema: Schema) -> Any:
    if schema["type"] == "object":
        return {name: _trial_value(kind) for name, kind in schema.get("properties", {}).items()}
    return FILLER
