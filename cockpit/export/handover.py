"""An export's jobs, which a colleague can run again. They hold nothing of this machine, and no secret."""

import re
from copy import deepcopy
from pathlib import Path
from typing import Any

from cockpit.config.jobfile import as_toml
from cockpit.config.paths import path_keys, split_function
from cockpit.config.table import Values
from cockpit.config.values import get_value, set_value
from cockpit.home import SHIPPED
from cockpit.runs.events import caption
from cockpit.runs.folder import Run
from cockpit.runs.lineage import Ancestor, lineage_of
from cockpit.text import one_line, without_secrets

_OF_THIS_MACHINE = (
    *("hub", "preset", "devices", "description", "env.directory", "rl.vllm_program", "rl.vllm_device"),
    *("train.micro_batch", "train.micro_batch_tokens", "train.gradient_checkpointing"),
)
_PRIVATE_KEY = re.compile(r"(^|_)(token|key|secret|password|headers|prompts|command)$")
_PRIVATE_TEXT = re.compile(r"://|(^|[\s=:\"'])(/|~/)[\w.-]+/")
_LIBRARIES = ("python", "training-cockpit", "torch", "transformers", "trl", "peft")


def write_jobs(folder: Path, run: Run, step: int) -> None:
    """Write job.toml, and job-1.toml and so on for the runs that it started from, the oldest first."""
    lineage, parent = lineage_of(run, step), None
    for number, ancestor in enumerate(lineage, 1):
        file = folder / ("job.toml" if ancestor is lineage[-1] else f"job-{number}.toml")
        file.write_text(_job_text(ancestor, parent, file.name), encoding="utf-8")
        parent = ancestor, file.name


def _job_text(ancestor: Ancestor, parent: tuple[Ancestor, str] | None, file: str) -> str:
    job, left_out = deepcopy(ancestor["job"]), list[str]()
    for key in _OF_THIS_MACHINE:
        if get_value(job, key) is not None:
            set_value(job, key, None)
    beside = _with_names_for_paths(job)
    job["digests"] = {Path(path).name: digest for path, digest in ancestor["data"].items()}
    if parent:
        job["model"] = parent[0]["name"]
    text = as_toml(_without_private(job, "", left_out))
    versions = [f"{name} {ancestor['versions'][name]}" for name in _LIBRARIES if name in ancestor["versions"]]
    remarks = [
        f"To train it again: cockpit train {file} --name {ancestor['name']}",
        f"The weights are those of step {ancestor['step']}.",
        parent and f"Train {parent[1]} first.",
        ancestor["revision"] and f"The base model was at revision {ancestor['revision']}.",
        beside and f"Put these beside this file: {', '.join(beside)}",
        left_out and f"These were left out, as they may be private: {', '.join(left_out)}",
        *(f"At step {change['step']}: {_change(change)}" for change in ancestor["changes"]),
        versions and f"Trained with {', '.join(versions)}.",
    ]
    return (
        "".join(f"# {one_line(remark, 2000)}\n" for remark in remarks if isinstance(remark, str))
        + f"\n{text}"
    )


def _change(change: Values) -> str:
    is_number = all(isinstance(change[end], int | float) for end in ("old", "new"))
    return caption(change) if is_number else f"{change['key']} changed"


def _with_names_for_paths(job: Values) -> list[str]:
    """Replace each path by its last part, and return the files and folders that are then needed."""
    needed = []
    for table, key in path_keys(job):
        if not (path := Path(table[key])).is_absolute():
            continue
        if path.is_relative_to(SHIPPED / "envs") and key == "use":
            table[key] = path.name  # Every installation has it.
            continue
        function = split_function(path.name)
        table[key] = path.name if function else f"./{path.name}"
        needed.append(str(function[0]) if function else path.name)
    return list(dict.fromkeys(needed))


def _without_private(value: Any, key: str, left_out: list[str]) -> Any:
    """Return the value without what may be private, or None if all of it may be."""
    name = key.rpartition(".")[2]
    is_private = isinstance(value, str) and (_PRIVATE_TEXT.search(value) or without_secrets(value) != value)
    if value and (is_private or (_PRIVATE_KEY.search(name) and name != "session_key")):
        left_out.append(key)
        return None
    if isinstance(value, dict):
        items = (
            (one, _without_private(item, f"{key}.{one}".lstrip("."), left_out)) for one, item in value.items()
        )
        return {one: item for one, item in items if item is not None}
    if isinstance(value, list):
        kept = (_without_private(item, f"{key}.{index}", left_out) for index, item in enumerate(value))
        return [item for item in kept if item is not None]
    return value
