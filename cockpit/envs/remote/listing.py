"""The tasks that a server offers: through OpenEnv's Task API, at GET /tasks, or in its OpenAPI document."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from cockpit.envs.interface import ResetArguments, Session
from cockpit.envs.observations import goal_of, with_metadata, without_noise
from cockpit.envs.remote.connection import Connection
from cockpit.envs.remote.openapi import operation_of
from cockpit.envs.replies import error_text
from cockpit.envs.tasks import EnvTask
from cockpit.errors import InputError, Outage
from cockpit.text import one_line

_TASK_KEYS = ("task_id", "task", "task_name", "scenario", "difficulty", "level", "id", "name")
_ID_KEYS = ("task_id", "id", "task_name", "name", "task")
_DESCRIPTION_KEYS = ("prompt", "question", "instruction", "goal", "objective", "description")
_EVALUATION = (re.compile(r"(?<![a-z])(val|dev(?![a-z])|eval|held|holdout)"), re.compile(r"(?<![a-z])test"))
_MOST_NAMED = 12  # More tasks than this become the rows of one task.


@dataclass
class TaskListing:
    """Tasks by their ids, before it is known which reset argument takes one."""

    entries: list[dict[str, Any]]
    keys: list[str] = field(default_factory=lambda: list(_TASK_KEYS))
    is_key_declared: bool = False

    def tasks(self, key: str) -> dict[str, EnvTask]:
        splits = defaultdict[str, dict[Any, str]](dict)
        for entry in self.entries:
            about = next((entry[name] for name in _DESCRIPTION_KEYS if entry.get(name)), "")
            splits[_name(entry.get("split") or "default")][self.value(entry, key)] = str(about)
        if list(splits) == ["default"] and len(splits["default"]) <= _MOST_NAMED:
            return {
                _name(row): EnvTask({key: row}, descriptions={"": text})
                for row, text in splits["default"].items()
            }
        tasks = {
            name: EnvTask({}, key, list(rows), descriptions={str(row): text for row, text in rows.items()})
            for name, rows in splits.items()
        }
        return _with_roles(tasks, {})

    @staticmethod
    def value(entry: dict[str, Any], key: str) -> Any:
        own = "name" if key == "task_name" and key not in entry else key
        return next(entry[name] for name in (own, *_ID_KEYS) if isinstance(entry.get(name), str | int))

    def obeyed_key(self, session: Session) -> str | None:
        """Return the reset argument that chooses a task. Each is tried, since servers drop unknown ones."""
        if self.is_key_declared:
            return self.keys[0]
        for key in self.keys:
            ids = list(dict.fromkeys(self.value(entry, key) for entry in self.entries))
            if is_obeyed(session, [{key: row} for row in (ids[0], ids[-1])], {key: "no-such-task"}):
                return key
        return None


def task_api(connection: Connection) -> dict[str, EnvTask]:
    """Return a task for each split of OpenEnv's Task API, whose rows are `reset(split, index)`."""
    status, names = connection.request("/list_environments")
    if status != 200 or not isinstance(names, list) or not names:
        return {}
    root = f"/{quote(str(names[0]), safe='')}"
    splits = _answer(connection, f"{root}/splits")
    if not isinstance(splits, list):
        return {}
    tasks, kinds = {}, {}
    for split in splits:
        name = split.get("name") if isinstance(split, dict) else split
        counted = _answer(connection, f"{root}/num_tasks", {"split": name})
        listed = counted or _answer(connection, f"{root}/tasks", {"split": name})
        if size := isinstance(listed, dict) and (listed.get("num_tasks") or len(listed.get("tasks", []))):
            tasks[_name(name)] = EnvTask({"split": name}, "index", int(size))
            kinds[_name(name)] = split.get("type") if isinstance(split, dict) else None
    return _with_roles(tasks, kinds)


def listing_of(connection: Connection, openapi: dict[str, Any]) -> TaskListing | None:
    arguments = operation_of(openapi, "/reset").arguments
    declared = [key for key in _TASK_KEYS if key in arguments]
    if entries := _entries(_answer(connection, "/tasks")):
        return TaskListing(entries, declared, len(declared) == 1) if declared else TaskListing(entries)
    metadata = connection.document("/metadata")
    for key in dict.fromkeys([*declared, *arguments, "task_id"]):
        schema = arguments.get(key, {})
        choices = [v for kind in (schema, *schema.get("anyOf", [])) for v in kind.get("enum", [])]
        plural = re.sub("_(id|name)$", "", key) + "s"  # For `workflow_id`, this is `workflows`.
        if entries := _entries(choices if key in declared else []) or _entries(metadata.get(plural)):
            return TaskListing(entries, [key], True) if key in arguments else TaskListing(entries)
    return None


def is_obeyed(session: Session, two: list[ResetArguments], unknown: ResetArguments) -> bool:
    """Return whether each of two tasks has a start of its own, or a reset without a real one is refused."""
    first, second = two
    try:
        order = (first, first, second, first, second, second)
        starts = [with_metadata(session.reset(arguments, 1)) for arguments in order]
    except (Outage, InputError):
        return False
    for view in (without_noise, goal_of):
        a, b, c, d, e, f = map(view, starts)
        if a == b == d != c == e == f:
            return True
    with suppress(Outage, InputError):
        session.reset(unknown, 1)
        session.reset({}, 1)
        return False
    return True


def _answer(connection: Connection, path: str, body: Any = None) -> Any:
    """Return a list, or None if the server has none. A failing server must not pass for one without it."""
    status, reply = connection.request(path, body)
    if status == 429 or (status >= 500 and status != 501):
        raise Outage(
            f"{connection.url}{path} answered {status}: {error_text(reply)}",
            "To do without the server's list of tasks, set env.tasks.",
        )
    return reply if status == 200 else None


def _entries(reply: Any) -> list[dict[str, Any]]:
    listed = reply.get("tasks", reply) if isinstance(reply, dict) else reply
    # A table of lists has a list for each split.
    if isinstance(listed, dict) and all(isinstance(some, list) for some in listed.values()):
        return [entry | {"split": split} for split, some in listed.items() for entry in _entries(some)]
    if isinstance(listed, dict):
        listed = [
            {"id": key} | (about if isinstance(about, dict) else {"description": about})
            for key, about in listed.items()
        ]
    entries = [e if isinstance(e, dict) else {"id": e} for e in listed] if isinstance(listed, list) else []
    return [entry for entry in entries if any(isinstance(entry.get(key), str | int) for key in _ID_KEYS)]


def _with_roles(splits: dict[str, EnvTask], kinds: dict[str, Any]) -> dict[str, EnvTask]:
    """Give each split its role. Held-out ones come last, validation before test, so test can stay unseen."""

    def rank(name: str) -> int:
        kind = kinds.get(name)
        if kind == "train" or "train" in name.lower():
            return 0
        named = (place for place, pattern in enumerate(_EVALUATION, 1) if pattern.search(name.lower()))
        # OpenEnv calls every split that it does not know "validation", which says little without a "train".
        unnamed = 3 if "train" in kinds.values() else 0
        return next(named, 2 if kind == "test" else unnamed)

    for name, task in splits.items():
        task.role = "held_out" if rank(name) else "both"
    return {name: splits[name] for name in sorted(splits, key=rank)}


def _name(value: Any) -> str:
    return one_line(str(value), 80)
