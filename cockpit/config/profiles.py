"""Environment folders, and a job's [env] table completed from one."""

import os
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from cockpit.config.env import Env
from cockpit.config.table import Values, validate
from cockpit.errors import InputError, suggest
from cockpit.files import read_toml
from cockpit.home import SHIPPED, home

PROFILE, CODE = "env.toml", "env.py"
_LIBRARIES = {"reasoning-gym": "reasoning_gym", "textarena": "textarena"}
"""The module of each library whose tasks are named as LIBRARY:NAME."""


def environment_folders() -> dict[str, Path]:
    """Return the shipped environments and the user's own, by name. The user's win."""
    folders = (folder for root in (SHIPPED, home()) for folder in sorted((root / "envs").glob("*")))
    return {folder.name: folder for folder in folders if is_environment(folder)}


def is_environment(folder: Path) -> bool:
    return (folder / PROFILE).is_file() or (folder / CODE).is_file()


def code_of(env: Env) -> Path | None:
    """Return the Python environment to run in the trainer, unless the settings point to a server."""
    file = Path(env.use or "", CODE)
    return file if env.use and file.is_file() and not (env.url or env.command) else None


def is_loopback(host: str | None) -> bool:
    try:
        return ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def resolve_env(env: Env) -> Env:
    own = env.model_dump(exclude_unset=True, exclude_none=True)
    values = _profile(env.use) if env.use else {}
    for first, second in (("fields", "template"), ("template", "fields")):
        if first in own:
            values.pop(second, None)
    if "url" in own and "command" not in own:
        values.pop("command", None)  # The job names a server that is already running.
    known = values.get("tasks")
    if isinstance(env.tasks, list) and isinstance(known, dict):
        _require_tasks(set(env.tasks), known, "env.tasks")
        own["tasks"] = {name: known[name] for name in env.tasks}
    elif isinstance(env.tasks, dict) and (env.use or "").partition(":")[0] in _LIBRARIES:
        own["tasks"] = {name: {"name": name} | settings for name, settings in env.tasks.items()}
    if "tasks" in own:
        values.pop("curriculum", None)
    resolved = validate(Env, values | own | ({"use": values["use"]} if env.use else {}))
    # These keys are saved in a run's job. A run that began without them keeps the episodes that it had.
    resolved.match_starts = resolved.match_starts is not False
    if resolved.tasks is None and not code_of(resolved):
        resolved.tasks = "auto"
    _check(resolved)
    return resolved


def _profile(use: str) -> Values:
    known = environment_folders()
    library, _, names = use.partition(":")
    if library in _LIBRARIES:
        if not find_spec(_LIBRARIES[library]):
            remedy = f"In cockpit's folder: pip install -e '.[{library}]'"
            raise InputError(f"{library} is not installed.", remedy, key="env.use")
        tasks = {name.strip(): {"name": name.strip()} for name in names.split(",") if name.strip()}
        return _profile(str(known[library])) | ({"tasks": tasks} if tasks else {})
    is_path = "/" in use or (use not in known and Path(use).is_dir())
    folder = Path(use).absolute() if is_path else known.get(use)
    if folder is None:
        raise InputError(f"There is no environment {use}.", suggest(use, known), key="env.use")
    if not is_environment(folder):
        raise InputError(f"{folder} holds no {PROFILE} or {CODE}.", key="env.use")
    file = folder / PROFILE
    values = validate(Env, read_toml(file), file).model_dump(exclude_unset=True) if file.is_file() else {}
    directory = folder / os.path.expanduser(values.get("directory", "."))
    return values | {"use": str(folder), "directory": str(directory)}


def _check(env: Env) -> None:
    if not (env.url or env.command or code_of(env)):
        raise InputError("The environment has no address.", "Set env.url to its server.", key="env.url")
    if env.command and env.url and not is_loopback(urlsplit(env.url).hostname):
        cause = "A server that cockpit starts must be on this machine."
        raise InputError(cause, "Leave env.url out.", key="env.url")
    if env.command and not env.url and not any("{port}" in word for word in env.command):
        raise InputError("The command has no {port}.", "Add it, or set env.url.", key="env.command")
    if env.command and env.directory and not Path(env.directory).is_dir():
        remedy = "Set env.directory to the server's folder, or env.url to a running server."
        raise InputError(f"There is no folder {env.directory}.", remedy, key="env.directory")
    if env.score in ("field", "gain") and not env.score_field:
        raise InputError(f'Scoring by "{env.score}" needs env.score_field.', key="env.score_field")
    if env.asks_server_for_tasks and code_of(env):
        raise InputError("A Python environment lists no tasks.", "Give each its arguments.", key="env.tasks")
    if not env.asks_server_for_tasks:
        staged = {name for stage in env.curriculum for name in stage.tasks}
        _require_tasks(staged, env.task_arguments, "env.curriculum")


def _require_tasks(names: set[str], known: Values, key: str) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"There is no task {name}.", suggest(name, known), key=key)


def env_key(target: str) -> str:
    """Return the key that a name, a folder or a URL belongs under."""
    is_name = Path(target).is_dir() or target.partition(":")[0] in _LIBRARIES
    return "url" if ":" in target and not is_name else "use"
