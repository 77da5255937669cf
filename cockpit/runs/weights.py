"""What a model name stands for: a Hub id, a folder, a run or one of its checkpoints."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from cockpit.errors import InputError, suggest
from cockpit.files import link_folder, read_json, write_json
from cockpit.runs.checkpoints import step_of
from cockpit.runs.folder import Run
from cockpit.runs.lineage import record_lineage
from cockpit.runs.store import run_named, runs_folder

_HUB_ID = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?")
RESAMPLING_FILE = "resampling.json"
SHARDED_OPTIMIZER = "optimizer"
TRAINING_STATE = (
    "optimizer.pt",
    f"{SHARDED_OPTIMIZER}/*",
    "scheduler.pt",
    "scaler.pt",
    "rng_state.pth",
    "training_args.bin",
    RESAMPLING_FILE,
)
START = "@0"


@dataclass(frozen=True)
class Weights:
    base: str
    """The base is a Hub id, or a folder with a whole model."""
    revision: str | None = None
    adapter: Path | None = None
    run: Run | None = None
    """This is the run that trained the weights."""
    trusts_code: bool = False
    """The model's own code is trusted only if a job of the user's said so."""

    @property
    def in_4_bits(self) -> bool:
        """Return whether the run trained these weights on a base in 4 bits."""
        return self.run is not None and self.run.job_values().get("tuning") == "qlora"


def find_weights(name: str) -> Weights:
    run_name, at, step = name.partition("@")
    if run := run_named(run_name):
        return _saved_by(run, _checkpoint(run, step) if at else _newest(run))
    folder = Path(name).absolute()
    if Run(folder).header_file.is_file():
        return _saved_by(Run(folder), _newest(Run(folder)))
    if step_of(folder) is not None:
        for parent in folder.parents[:2]:
            if Run(parent).header_file.is_file():
                return _saved_by(Run(parent), folder)
    if folder.is_dir() and (adapter := read_json(folder / "adapter_config.json")):
        return Weights(adapter["base_model_name_or_path"], adapter.get("revision"), folder)
    if (folder / "config.json").is_file():
        return Weights(str(folder))
    if name.lower().endswith(".gguf") or (folder.is_dir() and any(folder.glob("*.gguf"))):
        raise InputError(
            f"{name} is in GGUF, a format for llama.cpp that cannot be trained.",
            "Use the model that it was converted from: its Hub id, or a folder with safetensors.",
            key="model",
        )
    if _HUB_ID.fullmatch(name):
        return Weights(name)
    if folder.is_dir():
        raise InputError(f"{folder} holds no model: it has no config.json.", key="model")
    advice = "A Hub id looks like Qwen/Qwen3-0.6B."
    raise InputError(f"{name} is not a folder, a run or a Hub id.", advice, key="model")


def pin_start(run: Run, weights: Weights) -> None:
    """Record what `run` starts from. Another run's files are linked in, since that run may change or go."""
    base_is_in_run = weights.run is not None and Path(weights.base).is_relative_to(weights.run.folder)
    if base_is_in_run:
        link_folder(Path(weights.base), run.folder / "start-model", TRAINING_STATE)
    if weights.adapter:
        link_folder(weights.adapter, run.folder / "start-adapter", TRAINING_STATE)
    if weights.run and (step := step_of(weights.adapter or Path(weights.base))):
        record_lineage(run, weights.run, step)
    base = None if base_is_in_run else weights.base
    write_json(run.folder / "start.json", {"base": base, "revision": weights.revision})


def keep_as_model(run: Run, step: int) -> None:
    """Make a checkpoint the run's model. An earlier one than the last stays so until the run trains on."""
    checkpoints = run.checkpoints
    if step < checkpoints.last_step():
        checkpoints.amend(step, chosen_at=checkpoints.last_step())
    link_folder(checkpoints.complete()[step], run.model_folder, TRAINING_STATE)


def pin_revision(run: Run, revision: str) -> None:
    write_json(run.folder / "start.json", read_json(run.folder / "start.json") | {"revision": revision})


def start_of(run: Run) -> Weights:
    start = read_json(run.folder / "start.json")
    adapter = run.folder / "start-adapter"
    base = start["base"] or str(run.folder / "start-model")
    return Weights(base, start["revision"], adapter if adapter.is_dir() else None, run, _trusts_code(run))


def _saved_by(run: Run, folder: Path) -> Weights:
    if (folder / "adapter_config.json").is_file():
        return replace(start_of(run), adapter=folder)
    return Weights(str(folder), run=run, trusts_code=_trusts_code(run))


def _trusts_code(run: Run) -> bool:
    """Return whether the job trusts the model's code. A run from elsewhere cannot vouch for itself."""
    return run.folder.parent == runs_folder() and run.job_values().get("trust_remote_code") is True


def _newest(run: Run) -> Path:
    run.require_own_trainer()
    checkpoints = run.checkpoints.complete()
    final = step_of(run.model_folder)
    if final is not None and final >= run.final_step():
        return run.model_folder
    if not checkpoints:
        remedy = f"Save one with: cockpit save {run.name}" if run.is_alive() else "It ended before its first."
        raise InputError(f"{run.name} has no checkpoint yet.", remedy, key="model")
    return checkpoints[max(checkpoints)]


def _checkpoint(run: Run, step: str) -> Path:
    checkpoints = {str(number): path for number, path in run.checkpoints.complete().items()}
    if best := run.checkpoints.best():
        checkpoints["best"] = checkpoints[str(best)]
    if step not in checkpoints:
        advice = suggest("", checkpoints)
        raise InputError(f"{run.name} has no checkpoint at step {step}.", advice, key="model")
    return checkpoints[step]


def weights_of(name: str) -> Weights:
    """Find a model's weights. RUN@0 gives the run's, as its start is asked in the run's chat format."""
    return find_weights(name.removesuffix(START))
