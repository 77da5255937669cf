"""Finding, loading and saving job files."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import tomlkit

from cockpit.config.job import Job
from cockpit.config.paths import anchor_paths, shorten_paths
from cockpit.config.table import problems_in, validate
from cockpit.config.values import FIELDS, Values, get_value, override, parse_assignment
from cockpit.errors import InputError, suggest
from cockpit.files import read_toml, write_atomically
from cockpit.home import content


def find_job(name: str) -> Path:
    if Path(name).is_file():
        return Path(name).absolute()
    ready = content("jobs")
    if name not in ready:
        raise InputError(f"There is no job file or ready job called {name}.", suggest(name, ready))
    return ready[name]


def read_values(file: Path) -> Values:
    values = _with_known_case(read_toml(file))
    anchor_paths(values, file.absolute().parent)
    return values


def load_job(name: str, assignments: Sequence[str] = ()) -> Job:
    file = find_job(name)
    written = read_values(file)
    values = deepcopy(written)
    for assignment in assignments:
        override(values, *parse_assignment(assignment))
    anchor_paths(values, Path.cwd())
    overridden = any(get_value(values, p.key) != get_value(written, p.key) for p in problems_in(Job, values))
    return validate(Job, values, None if overridden else file)


def as_toml(values: Values) -> str:
    return tomlkit.dumps({key: value for key, value in values.items() if value not in ({}, [])})


def save_values(values: Values, file: Path) -> None:
    portable = deepcopy(values)
    shorten_paths(portable, file.absolute().parent)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, as_toml(portable))
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from error


def _with_known_case(value: Any, prefix: str = "") -> Any:
    """`Model` and `[Train]` mean `model` and `[train]`."""
    if isinstance(value, list):
        return [_with_known_case(item, prefix) for item in value]
    if not isinstance(value, dict):
        return value
    table: Values = {}
    for key, inner in value.items():
        known = prefix + key.lower() in FIELDS and key.lower() not in value.keys() | table.keys()
        name = key.lower() if known else key
        table[name] = _with_known_case(inner, f"{prefix}{name}.")
    return table
