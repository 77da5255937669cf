"""The base of every table in a settings file, and its validation errors in plain words."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from cockpit.errors import Fix, InputError
from cockpit.files import numbered_lines
from cockpit.text import one_line

AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)

Values = dict[str, Any]
"""The tables of a job file, before they are validated."""


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, protected_namespaces=())


class Trait(Enum):
    """A mark in a field's annotation, which says how the key behaves."""

    RESUMABLE = auto()
    """The key may change on resuming, since no earlier step depends on it."""
    FIXED = auto()
    """A fork cannot change the key, since the weights, the optimizer's state or the split depend on it."""
    CHOOSES_TASKS = auto()
    """A fork that changes the key tries the environment anew."""
    SCORING = auto()
    """Runs that differ in the key are scored on other examples, or by another measure."""
    HEADLINE = auto()
    """A comparison shows the key even among runs of different kinds, which differ in nearly every key."""
    SUITS_MODEL = auto()
    """A ready job drops the key when it is given another model, or other data."""
    SUITS_DATA = auto()
    """A ready job drops the key when it is given other data."""
    WITH_REWARDS = auto()
    """Only an algorithm that learns from rewards has the key."""
    LIMITS_CODE = auto()
    """The key limits the user's code, and so `cockpit eval` takes it too."""
    SCHEDULING = auto()
    """The key changes neither the rows nor the memory that a job needs, so Launch's preview ignores it."""


@dataclass(frozen=True)
class Steerable:
    """A mark for a key that may change while a run trains, and so also on resuming."""

    place: int
    """The key's place in the list of steerable keys."""


class KeyProblem(ValueError):
    """The error by which a check of several keys blames one of them."""

    def __init__(self, key: str, message: str, fix: Fix | None = None) -> None:
        super().__init__(message)
        self.key = key
        self.fix = fix


AnyTable = TypeVar("AnyTable", bound=Table)


@cache
def fields_of(table: type[Table]) -> dict[str, FieldInfo]:
    """Return every key by its dotted name, without list positions: `train.steps`, `data.source`."""
    fields = {}
    for name, field in table.model_fields.items():
        fields[name] = field
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Table):
                fields |= {f"{name}.{inner}": value for inner, value in fields_of(kind).items()}
    return fields


def keys_with(table: type[Table], trait: Trait) -> list[str]:
    """Return the dotted names of the keys that are marked with a trait."""
    return [key for key, field in fields_of(table).items() if trait in field.metadata]


def without_positions(key: str) -> str:
    return re.sub(r"\.\d+(?=\.|$)", "", key)


def problems_in(table: type[Table], values: Mapping[str, Any]) -> list[InputError]:
    try:
        table.model_validate(values)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, and is the better thing to report.
        details = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        return [_explain(table, detail) for detail in details]
    return []


def validate(table: type[AnyTable], values: Mapping[str, Any], file: Path | None = None) -> AnyTable:
    if problems := problems_in(table, values):
        lines = [f"{_place(file, problem.key)}{problem}" for problem in problems]
        raise InputError("\n".join(lines), key=problems[0].key, fix=problems[0].fix)
    return table.model_validate(values)


def _explain(table: type[Table], detail: Mapping[str, Any]) -> InputError:
    key = ".".join(map(str, detail["loc"]))
    if detail["type"] == "extra_forbidden":
        return InputError(f"Unknown key {key}.", f"Did you mean {_nearest_key(table, key)}?", key=key)
    if detail["type"] == "missing":
        return InputError(f"{key} is required.", key=key)
    if detail["type"] == "value_error":
        cause = detail["ctx"]["error"]
        fix = None
        if isinstance(cause, KeyProblem):
            key, fix = f"{key}.{cause.key}".strip("."), cause.fix
        return InputError(f"{key}: {cause}", key=key, fix=fix)
    expected = re.sub(r"^(Input|String|List) ", "", detail["msg"])
    if detail["type"] == "model_type":
        expected = "should be a table"
    if detail["type"] == "list_type" and isinstance(detail["input"], dict):
        return InputError(f"{key} is a list of tables.", f"Write [[{key}]], in two brackets.", key=key)
    return InputError(f"{key} {expected}, not {one_line(repr(detail['input']), 60)}.", key=key)


def _nearest_key(table: type[Table], key: str) -> str:
    known = list(fields_of(table))
    section, _, name = without_positions(key).rpartition(".")
    siblings = [other for other in known if other.rpartition(".")[0] == section]
    for candidates, cutoff in ((siblings, 0.75), (known, 0.75), (siblings or known, 0)):
        by_name = {other.rpartition(".")[2]: other for other in sorted(candidates, key=len, reverse=True)}
        if nearest := get_close_matches(name, by_name, n=1, cutoff=cutoff):
            break
    return by_name[nearest[0]]


def _place(file: Path | None, key: str) -> str:
    """Return a prefix that names the file, and the line too where it is certain which one sets `key`."""
    if file is None:
        return ""
    setting = re.compile(rf"\s*\[*{re.escape(key.rpartition('.')[2])}\s*[=\]]", re.IGNORECASE)
    found = [number for number, line in numbered_lines(file) if setting.match(line)]
    return f"{file}, line {found[0]}: " if len(found) == 1 else f"{file}: "
