"""The user's files that a run has read, so that a change to them is noticed before it goes on."""

import glob
import hashlib
import os
from pathlib import Path

from cockpit.errors import InputError
from cockpit.files import read_json, write_json
from cockpit.runs.folder import Run
from cockpit.spec.job import Job
from cockpit.spec.paths import split_function
from cockpit.spec.profiles import code_of

_HASHED_BYTES = 2**24
_CONSEQUENCES = {
    "code": "From here on the new code does the scoring, so the reward may jump.",
    "data": "The run keeps its own copy of its rows, so the change will not be trained on.",
}


class InputsChanged(InputError):
    """To be put to the user, who may go on all the same."""


def code_files(job: Job) -> list[Path]:
    """Those that score episodes."""
    rewards = [found[0] for reward in job.rewards if (found := split_function(reward.use))]
    return [file for file in [*rewards, job.env and code_of(job.env)] if file]


def remember_inputs(run: Run, job: Job) -> None:
    sources = filter(None, [*(data.source for data in job.data), job.eval.source])
    data = [str((split_function(source) or [source])[0]) for source in sources]
    places = {"code": map(str, code_files(job)), "data": filter(os.path.isabs, data)}
    digests = {kind: {place: _digest(place) for place in some} for kind, some in places.items()}
    write_json(run.folder / "inputs.json", digests)


def changed_files(run: Run) -> dict[str, list[str]]:
    """By kind: code and data."""
    known = read_json(run.folder / "inputs.json") or {}
    return {
        kind: [place for place, digest in known.get(kind, {}).items() if _digest(place) not in (digest, None)]
        for kind in _CONSEQUENCES
    }


def require_same_inputs(run: Run) -> None:
    if not run.checkpoints.last_step():
        return
    changes = [
        f"{', '.join(files)} changed since {run.name} last ran. {_CONSEQUENCES[kind]}"
        for kind, files in changed_files(run).items()
        if files
    ]
    if changes:
        raise InputsChanged(" ".join(changes), "To go on all the same, add --yes.")


def _digest(place: str) -> str | None:
    """Of a file, folder or glob, by each file's size and beginning. None where nothing is there."""
    pattern = glob.escape(place) + "/**" * os.path.isdir(place) if os.path.exists(place) else place
    files, digest = sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True))), hashlib.sha256()  # noqa: PTH207
    for file in map(Path, files):
        with file.open("rb") as opened:
            digest.update(b"%d " % file.stat().st_size + opened.read(_HASHED_BYTES // len(files)))
    return digest.hexdigest() if files else None
