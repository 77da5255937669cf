"""All runs: creating, finding, renaming and deleting them."""

import re
import shutil
import time
import uuid
from contextlib import suppress
from itertools import count
from pathlib import Path

from cockpit.errors import CockpitError, InputError, suggest
from cockpit.files import write_json
from cockpit.home import home
from cockpit.runs.folder import FORMAT, Run
from cockpit.runs.records import Record

_NAME = re.compile(r"\w[\w.-]{0,63}")


def runs_folder() -> Path:
    return home() / "runs"


def all_runs() -> list[Run]:
    """Return every run, newest first."""
    created = {}
    for header in runs_folder().glob("[!.]*/run.json"):
        with suppress(FileNotFoundError):  # The run may have been deleted just now.
            created[Run(header.parent)] = header.stat().st_mtime
    return sorted(created, key=created.__getitem__, reverse=True)


def live_runs() -> list[Run]:
    return [run for run in all_runs() if run.is_alive()]


def gpus_in_use() -> set[str]:
    gpus: set[str] = set()
    for run in live_runs():
        with suppress(CockpitError):  # A damaged run must not keep others from starting.
            gpus.update(run.written_state().gpus)
    return gpus


def run_named(name: str) -> Run | None:
    run = Run(runs_folder() / name)
    return run if _NAME.fullmatch(name) and run.header_file.is_file() else None


def find_run(name: str) -> Run:
    if run := run_named(name):
        return run
    known = suggest(name, [run.name for run in all_runs()])
    raise InputError(f"There is no run called {name}.", known or "Start one with: cockpit demo")


def check_new_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        advice = "Use up to 64 letters, digits, dots, - and _."
        raise InputError(f"{name!r} cannot name a run.", advice, key="name")
    if (runs_folder() / name).exists():
        raise _taken(name)


def create_run(name: str | None, stem: str) -> Run:
    """Create a run's private folder, called `name` or else `stem` with the next free number."""
    if name is not None:
        check_new_name(name)
    runs_folder().mkdir(parents=True, exist_ok=True)
    stem = re.sub(r"[^\w.-]+", "-", stem).strip(".-")[:50] or "run"
    numbered = (re.fullmatch(rf"{re.escape(stem)}-(\d+)", run.name) for run in all_runs())
    first = 1 + max((int(match[1]) for match in numbered if match), default=0)
    for candidate in [name] if name else (f"{stem}-{number}" for number in count(first)):
        with suppress(FileExistsError):
            (runs_folder() / candidate).mkdir(mode=0o700)
            return Run(runs_folder() / candidate)
    raise _taken(str(name))


def announce(run: Run, **details: object) -> None:
    """Make a filled-in folder visible as a run."""
    header = {"format": FORMAT, "created": time.time(), "directory": str(Path.cwd())}
    write_json(run.header_file, header | details)


def rename_run(run: Run, name: str) -> Run:
    check_new_name(name)
    with run.held("Pause or stop it before renaming it."):
        return Run(run.folder.rename(runs_folder() / name))


def require_no_heirs(run: Run) -> None:
    """Raise if runs were forked or started from this one. They know it by its creation time, not by name."""

    def header(run: Run) -> Record:
        with suppress(CockpitError, OSError):  # A damaged run counts as neither parent nor heir.
            return run.header()
        return {}

    created = header(run).get("created")
    if names := [other.name for other in all_runs() if created and header(other).get("parent") == created]:
        raise InputError(
            f"Other runs build on {run.name}: {', '.join(names)}.",
            f"Delete those first, or use: cockpit delete {run.name} --force",
        )


def delete_run(run: Run) -> None:
    with run.held("Stop it before deleting it."):
        doomed = run.folder.rename(runs_folder() / f".deleted-{uuid.uuid4().hex}")
    shutil.rmtree(doomed)


def _taken(name: str) -> InputError:
    return InputError(f"A run called {name} already exists.", "Choose another name.", key="name")
