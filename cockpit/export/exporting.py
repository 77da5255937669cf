"""An export from start to end: write it aside, compare it, move it into place, push it."""

import shutil
from dataclasses import replace
from pathlib import Path

from cockpit.errors import CockpitError
from cockpit.export.card import write_card
from cockpit.export.gguf import write_gguf
from cockpit.export.handover import write_jobs
from cockpit.export.merged import write_merged
from cockpit.export.privacy import base_name, drop_local_paths
from cockpit.export.reloading import ExportOutcome, require_same_tokens
from cockpit.export.request import ExportForm, ExportRequest, check_target, trained_weights
from cockpit.export.source import ExportSource, Status
from cockpit.files import link_folder, read_json, write_json
from cockpit.models.hub import push_folder
from cockpit.runs.inputs import change_notes, check_weights
from cockpit.runs.weights import TRAINING_STATE, Weights
from cockpit.workers.protocol import Listener


def write_adapter(source: ExportSource, folder: Path, status: Status) -> ExportOutcome:
    weights, name = source.weights, base_name(source.run)
    assert weights.adapter
    shutil.copyfile(weights.adapter / "adapter_model.safetensors", folder / "adapter_model.safetensors")
    config = read_json(weights.adapter / "adapter_config.json")
    base = {"base_model_name_or_path": name, "revision": weights.revision}
    write_json(folder / "adapter_config.json", config | base)
    source.chat.save(folder)
    status("reloading the tokenizer")
    require_same_tokens(folder, source)
    outcome = ExportOutcome([], ["The adapter's weights are the run's own, byte for byte."])
    if Path(weights.base).is_absolute():
        outcome.notes.append(f"The adapter needs its base, {name}, which is a local model and not included.")
    if source.weights.in_4_bits:
        outcome.notes.append("It was trained on a base in 4 bits (NF4, double quantization): load it so.")
    return outcome


_WRITERS = {ExportForm.ADAPTER: write_adapter, ExportForm.MERGED: write_merged, ExportForm.GGUF: write_gguf}


def export(request: ExportRequest, scratch: Path, listener: Listener) -> None:
    """Export a run, and send each line of the outcome as a note."""

    def status(text: str) -> None:
        listener.status(text, None)

    weights = _kept(trained_weights(request.model), scratch)
    changes = check_weights(weights, request.agreed)
    source = ExportSource.load(weights, "model" in changes, status)
    draft = scratch / "draft"
    draft.mkdir()
    outcome = _WRITERS[request.form](source, draft, status)
    write_card(draft, source, request.form, outcome)
    write_jobs(draft, source.run, source.step)
    drop_local_paths(draft)
    _move(draft, request.target)
    listener.note(f"Exported {source.run.name} at step {source.step} as {request.form} to {request.target}")
    for line in [*change_notes(changes), *outcome.lines()]:
        listener.note(line)
    if outcome.failed:
        raise CockpitError(
            f"The export does not answer as the run does{', so it was not pushed' if request.repo else ''}.",
            f"It is kept in {request.target} for you to look into.",
        )
    if request.repo:
        status(f"pushing to {request.repo}")
        message = f"Export step {source.step} as {request.form}"
        try:
            url = push_folder(request.target, request.repo, private=not request.public, message=message)
        except CockpitError as error:
            remedy = f"{error.remedy} The export is kept in {request.target}."
            raise CockpitError(error.cause, remedy) from error
        listener.note(f"Pushed {'' if request.public else 'privately '}to {url}")


def _kept(weights: Weights, scratch: Path) -> Weights:
    """Link a live run's weights aside, since it prunes its checkpoints."""
    if not (weights.run and weights.run.is_alive()):
        return weights
    kept = scratch / "checkpoint"
    link_folder(weights.adapter or Path(weights.base), kept, TRAINING_STATE)
    return replace(weights, adapter=kept) if weights.adapter else replace(weights, base=str(kept))


def _move(draft: Path, target: Path) -> None:
    check_target(target, apart_from=draft.parent)  # it may have been filled meanwhile
    if target.exists():
        # It may be a mount point or a shell's working directory, so it is filled and not replaced.
        for entry in list(draft.iterdir()):
            entry.rename(target / entry.name)
    else:
        draft.rename(target)
    shutil.rmtree(draft.parent)
