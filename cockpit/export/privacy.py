"""Keeping this machine out of an export."""

from pathlib import Path
from typing import Any

from cockpit.files import read_json, write_json
from cockpit.runs.folder import Run
from cockpit.runs.weights import start_of


def public_name(source: str) -> str:
    """Return a Hub id as it is, a path's last part, and nothing of a URL, which may hold a secret."""
    if "://" in source:
        return "a URL"
    return Path(source).name if Path(source).is_absolute() else source


def base_name(run: Run) -> str:
    base = start_of(run).base
    is_earlier_run = Path(base).is_relative_to(run.folder)
    return public_name(run.job_values()["model"] if is_earlier_run else base)


def drop_local_paths(folder: Path) -> None:
    """Remove the paths with which the libraries note in their configs where each was loaded from."""
    for file in folder.glob("*config.json"):
        config = read_json(file)
        if (cleaned := _without_paths(config)) != config:
            write_json(file, cleaned)


def _without_paths(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    return {
        key: _without_paths(value)
        for key, value in config.items()
        if not (key.endswith(("_path", "_file")) and isinstance(value, str) and Path(value).is_absolute())
    }
