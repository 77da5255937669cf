"""What a run was made from: its base model, images, code and data, and how each has changed since."""

import glob
import hashlib
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from cockpit.config.job import Job
from cockpit.config.paths import split_function
from cockpit.config.profiles import code_of
from cockpit.config.table import validate
from cockpit.errors import InputError
from cockpit.files import read_json
from cockpit.runs.checkpoints import MARKER
from cockpit.runs.digests import combined, file_digests
from cockpit.runs.folder import Run
from cockpit.runs.import_graph import Reach, files_named, is_users, reach_of
from cockpit.runs.records import Record
from cockpit.runs.weights import Weights, start_of
from cockpit.text import listed

Digests = dict[str, str]
Changes = dict[str, list[str]]
"""The paths that have changed, by kind of input."""

_SAMPLED_BYTES = 2**24
_ADAPTER = "start-adapter"
_MODEL_FILES = (
    *("config.json", "generation_config.json", "adapter_config.json", "adapter_model.*"),
    *("model*.safetensors", "pytorch_model*.bin", "*.index.json"),
    *("tokenizer*.json", "special_tokens_map.json", "added_tokens.json", "vocab.*", "merges.txt"),
    *("*.model", "*.tiktoken", "chat_template.*", "chat.json", "*processor_config.json"),
)
_CONSEQUENCES = {
    "model": "The adapter was trained on the old files, so the start will be scored again on the new.",
    "images": "From here on the new ones are trained on, and the start will be scored again.",
    "code": "From here on the new code does the scoring, so the reward may jump.",
    "data": "The run keeps its own copy of its rows, so the change will not be trained on.",
}


class InputsChanged(InputError):
    """To be put to the user, who may go on all the same."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, "To go on all the same, add --yes.")


@dataclass
class Inputs:
    """Digests, by kind. None where a run did not record that kind."""

    code: Digests = field(default_factory=dict)
    data: Digests = field(default_factory=dict)
    model: Digests | None = None
    images: Digests | None = None
    sampled: bool = True
    """As 0.2.0 took them: of the code that the job names, and of each file's beginning."""
    version: str | None = None
    """Changes whenever the model, the images or the code do. Scores compare only within one version."""

    def as_json(self) -> Record:
        return asdict(self)


def inputs_of(run: Run, checkpoint: Path | None = None) -> Inputs:
    """As they were at a checkpoint, or else when the run's trainer last started."""
    saved = saved_inputs(checkpoint) if checkpoint else Inputs()
    return saved if saved != Inputs() else Inputs(**read_json(run.inputs_file) or {})


def saved_inputs(checkpoint: Path) -> Inputs:
    return Inputs(**(read_json(checkpoint / MARKER) or {}).get("inputs", {}))


def last_checkpoint(run: Run) -> Path | None:
    return run.checkpoints.complete().get(run.checkpoints.last_step())


def changes_since(
    run: Run, known: Inputs, kinds: Iterable[str] = _CONSEQUENCES, job: Job | None = None
) -> Changes:
    """With the `job`, a file that its code has only now come to import counts too."""
    checks: dict[str, Callable[[], list[str]]] = {
        "model": lambda: _changed_model(run, known),
        "images": lambda: _changed_images(run, known),
        "code": lambda: _changed_code(known, job),
        "data": lambda: _changed_sources(known.data),
    }
    return {kind: paths for kind in kinds if (paths := checks[kind]())}


def require_same_inputs(run: Run, checkpoint: Path | None, agreed: bool = False) -> None:
    """Before training goes on from `checkpoint`. Without one, nothing has been learned from the old ones."""
    if checkpoint is None:
        return
    kinds, job = ["model"] if agreed else _CONSEQUENCES, validate(Job, run.job_values())
    changes = changes_since(run, inputs_of(run, checkpoint), kinds, job)
    require_comparable(run, changes)
    if changes and not agreed:
        told = (f"{_changed(run, paths)} {_CONSEQUENCES[kind]}" for kind, paths in changes.items())
        raise InputsChanged(" ".join(told))


def require_comparable(run: Run, changes: Changes) -> None:
    """Tuned whole weights descend from the old base, so a new one cannot stand for their start."""
    if "model" in changes and run.job_values().get("tuning") == "full":
        raise InputError(
            f"{_changed(run, changes['model'])} It tuned the old weights, so no score would compare.",
            f"Put the old ones back, or start a new run with model={run.name}.",
        )


def check_weights(weights: Weights, agreed: bool) -> Changes:
    """Before chat or export. Only an adapter's base changes what they give, so only that is refused."""
    if weights.run is None:
        return {}
    known = inputs_of(weights.run, weights.adapter or Path(weights.base))
    changes = changes_since(weights.run, known, ["model", "images", "code"])
    if "model" in changes and weights.adapter and not agreed:
        told = _changed(weights.run, changes["model"])
        raise InputsChanged(f"{told} The adapter was trained on the old files, so it may answer otherwise.")
    return changes


def change_notes(changes: Changes) -> list[str]:
    return [f"{listed(paths)} changed after these weights were trained." for paths in changes.values()]


def code_files(job: Job) -> list[Path]:
    """Those that the job names to play and score episodes."""
    references = [*(reward.use for reward in job.all_rewards), job.agent or "", *job.tools]
    named = [found[0] for found in map(split_function, references) if found]
    return [file for file in [*named, job.env and code_of(job.env)] if file]


def code_reach(job: Job, seen: Iterable[str] | None = None, search_path: Iterable[str] = ()) -> Reach:
    """The job's code and its neighbours. A trainer also gives the files it has `seen` imported, and where."""
    entries = {file: file.parent for file in code_files(job)}
    if job.env and job.env.command:
        folder = Path(job.env.directory or ".").absolute()
        named = (file for word in job.env.command for file in files_named(word.partition(":")[0], folder))
        entries |= dict.fromkeys(filter(is_users, named), folder)
    parts = [reach_of([entry], [entry.parent, root]) for entry, root in entries.items()]
    imported = {file for part in parts for file in part.imported}
    others = {file for part in parts for file in part.named}
    if seen is not None and entries:
        path = [Path(entry).absolute() for entry in search_path if Path(entry) not in entries.values()]
        wider = reach_of(
            [*imported, *others, *filter(is_users, (Path(file).absolute() for file in seen))], path
        )
        others |= (wider.imported - imported) | wider.named
    return Reach(imported - others, others)


def code_digests(files: Iterable[Path | str]) -> Digests:
    return file_digests(sorted(map(str, files)), "code")


def data_digests(job: Job) -> Digests:
    """A streamed source may be far larger than what is read of it, so it is only sampled."""
    streamed = {data.source for data in job.data if data.stream}
    sources = filter(None, [*(data.source for data in job.data), job.eval.source])
    places = (str((split_function(source) or [source])[0]) for source in sources)
    found = {
        place: _sampled_digest(place) if place in streamed else _digest_of_all(_files_in(place), place)
        for place in filter(os.path.isabs, places)
    }
    return {place: digest for place, digest in found.items() if digest}


def model_digests(run: Run, progress: Callable[[float], None] = lambda _: None) -> Digests:
    """By file name. A Hub model is pinned by its revision, and an earlier run's is linked into the run."""
    start, digests = start_of(run), Digests()
    is_local = Path(start.base).is_absolute() and not Path(start.base).is_relative_to(run.folder)
    for prefix, folder in (("", Path(start.base) if is_local else None), (f"{_ADAPTER}/", start.adapter)):
        if folder and folder.is_dir():
            found = file_digests(model_files(folder, start.trusts_code), str(folder), progress)
            digests |= {prefix + Path(file).name: digest for file, digest in found.items()}
    return digests


def image_files(run: Run) -> list[str] | None:
    """Those that the run's rows name. None before the rows are copied."""
    try:
        with (run.folder / "data" / "rows.jsonl").open("rb") as rows:
            cells = (json.loads(row).get("images") for row in rows if b'"images"' in row)
            return sorted(
                {name for cell in cells if isinstance(cell, list) for name in cell if _is_path(name)}
            )
    except FileNotFoundError:
        return None


def image_digests(run: Run, progress: Callable[[float], None] = lambda _: None) -> Digests | None:
    """One for all of `image_files`, by their folder."""
    if not (images := image_files(run)):
        return None if images is None else {}
    folder = os.path.commonpath(images)
    return {folder: _digest_of_all(images, f"images {folder}", progress) or ""}


def _changed(run: Run, paths: list[str]) -> str:
    return f"{listed(paths)} changed since {run.name} last ran."


def _changed_model(run: Run, known: Inputs) -> list[str]:
    if not known.model or ((base := Path(start_of(run).base)).is_absolute() and not base.exists()):
        return []  # whoever needs a base that is gone says so
    names = _differing(known.model, model_digests(run))
    return [str((run.folder if name.startswith(_ADAPTER) else base) / name) for name in names]


def _changed_images(run: Run, known: Inputs) -> list[str]:
    has_changed = known.images and known.images != image_digests(run)
    return [f"The images in {folder}" for folder in known.images or ()] if has_changed else []


def _changed_code(known: Inputs, job: Job | None) -> list[str]:
    if known.sampled or not known.code:
        return _changed_sources(known.code)
    return _differing(
        known.code, code_digests({*known.code, *(map(str, code_reach(job).imported) if job else ())})
    )


def _changed_sources(known: Digests) -> list[str]:
    """The run has its own copy of its rows, so a source that is gone is no change."""

    def now(place: str, old: str) -> str | None:
        is_sampled = len(old) == 2 * hashlib.sha256().digest_size
        return _sampled_digest(place) if is_sampled else _digest_of_all(_files_in(place), place)

    return [place for place, old in known.items() if now(place, old) not in (old, None)]


def _differing(old: Digests, new: Digests) -> list[str]:
    return sorted(name for name in old | new if old.get(name) != new.get(name))


def _is_path(image: object) -> bool:
    return isinstance(image, str) and image.startswith("/")


def model_files(folder: Path, trusts_code: bool) -> list[str]:
    """Those that loading reads. A README or an optimizer's state beside them is no part of the model."""
    patterns = (*_MODEL_FILES, *["*.py"] * trusts_code)
    names = {file.name for file in folder.iterdir() if any(fnmatch(file.name, p) for p in patterns)}
    for index in [name for name in names if name.endswith(".index.json")]:
        names.update(read_json(folder / index).get("weight_map", {}).values())
    if any(name.startswith("model") and ".safetensors" in name for name in names):
        names = {name for name in names if not name.startswith("pytorch_model")}
    return [str(folder / name) for name in sorted(names) if (folder / name).is_file()]


def _files_in(place: str) -> list[str]:
    """Of a file, folder or glob."""
    pattern = glob.escape(place) + "/**" * os.path.isdir(place) if os.path.exists(place) else place
    return sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))  # noqa: PTH207


def _digest_of_all(
    files: list[str], place: str, progress: Callable[[float], None] = lambda _: None
) -> str | None:
    digests = file_digests(files, place, progress)
    return combined(digests.get(file, "") for file in files) if digests else None


def _sampled_digest(place: str) -> str | None:
    """By each file's size and beginning. None where nothing is there."""
    files, digest = _files_in(place), hashlib.sha256()
    for file in map(Path, files):
        with file.open("rb") as opened:
            digest.update(b"%d " % file.stat().st_size + opened.read(_SAMPLED_BYTES // len(files)))
    return digest.hexdigest() if files else None
