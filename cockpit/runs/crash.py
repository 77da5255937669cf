"""Telling from faulthandler's traceback whose code crashed a process, or hangs in it."""

import codecs
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cockpit.errors import CockpitError
from cockpit.text import one_line

_LOG_BYTES = 2**18
_OWN_LINE = re.compile(r"^\d\d:\d\d:\d\d ", re.MULTILINE)
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


class Culprit(NamedTuple):
    name: str
    """The name is capitalised, to begin a sentence."""
    place: str


class _Frame(NamedTuple):
    file: Path
    line: str
    function: str


def crash_in_log(log: Path, job: Mapping[str, Any]) -> CockpitError | None:
    """Return the crash that follows the trainer's own last line. One before that was another trainer's."""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _LOG_BYTES, 0))
        return crash_in(_OWN_LINE.split(file.read().decode(errors="replace"))[-1], job)


def crash_in(output: str, job: Mapping[str, Any]) -> CockpitError | None:
    _, found, dump = output.rpartition("Fatal Python error: ")
    if not found:
        return None
    reason = one_line(dump.partition("\n")[0], 80)
    # A thread that a library started in C has no Python frames, and then all the others are searched.
    stack = dump.partition("Current thread")[2].partition("\n\n")[0] or dump
    if culprit := culprit_in(stack, job):
        cause = f"{culprit.name} crashed at {culprit.place}: {reason}."
        return CockpitError(cause, "Fix it", is_logged=True, then_retry=True)
    frames = _frames(stack)
    place = f" at {frames[0].file.name}, line {frames[0].line}" if frames else ""
    return CockpitError(f"The process crashed{place}: {reason}.", is_logged=True)


def culprit_in(stack: str, job: Mapping[str, Any]) -> Culprit | None:
    """Return the piece of the job's code that a stack passes through, if there is one."""
    suspects = _suspects(job)
    folders = {file.parent for file, _ in suspects}
    own = [frame for frame in _frames(stack) if folders & set(frame.file.parents)]
    own = [frame for frame in own if "site-packages" not in frame.file.parts]
    called = {(frame.file, frame.function) for frame in own}
    # The best match has file and name. Next is the name, as it may be imported, and then file or folder.
    ranks = {
        (
            (file, name) in called,
            any(name == other for _, other in called),
            any(file == other for other, _ in called),
            any(file.parent in other.parents for other, _ in called),
        ): label
        for (file, name), label in reversed(suspects.items())
    }
    if not own or not any(max(ranks)[:3]):
        return None
    return Culprit(ranks[max(ranks)], f"{own[0].file.name}, line {own[0].line}")


def _frames(stack: str) -> list[_Frame]:
    found = _FRAME.findall(stack)
    return [_Frame(Path(_unescaped(file)), line, _unescaped(name)) for file, line, name in found]


def _suspects(job: Mapping[str, Any]) -> dict[tuple[Path, str], str]:
    """Return what to call each piece of the user's code, by its file and function."""
    references = [("reward", reward.get("use", "")) for reward in job.get("rewards", [])]
    references += [("data source", data.get("source", "")) for data in job.get("data", [])]
    references += [("agent", job.get("agent") or ""), *(("tool", tool) for tool in job.get("tools", []))]
    suspects = {}
    for noun, reference in references:
        file, _, function = reference.rpartition(":")
        if file.endswith(".py"):
            suspects[Path(file), function] = f"The {noun} {Path(file).name}:{function}"
    if folder := job.get("env", {}).get("use"):
        suspects[Path(folder, "env.py"), ""] = f"The environment {Path(folder).name}"
    return suspects


def _unescaped(text: str) -> str:
    """Undo the escapes of faulthandler, which writes only ASCII."""
    return re.sub(r"\\(x\w{2}|u\w{4}|U\w{8})", lambda found: codecs.decode(found[0], "unicode_escape"), text)
