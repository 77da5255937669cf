"""The whole model, in the smallest format that keeps what the run learned."""

import shutil
from pathlib import Path

from cockpit.export.fidelity import TrainedChange
from cockpit.export.merging import merged_model
from cockpit.export.on_disk import WeightsOnDisk
from cockpit.export.reloading import ExportOutcome, compare_answers, reload_merged
from cockpit.export.source import ExportSource, Status
from cockpit.imports import free_memory
from cockpit.models.precision import DTYPES
from cockpit.text import counted, number

_LEAST_KEPT = 0.95


def write_merged(source: ExportSource, folder: Path, status: Status) -> ExportOutcome:
    """Try fp16 first. It is eight times finer than bf16, but some models overflow it, as answers show."""
    status("asking the run for its answers")
    status(f"measuring what training changed in {counted(len(source.examples), 'answer')}")
    if (change := TrainedChange.of(source, folder.parent)) is None:
        only = _attempt(source, folder, "fp32", None, status)
        only.notes.append("The starting model has changed or is gone, so no smaller format could be checked.")
        return only
    tried: list[ExportOutcome] = []
    for precision in ("fp16", "bf16"):
        tried.append(_attempt(source, folder.with_name(precision), precision, change, status))
        if tried[-1].kept < _LEAST_KEPT:
            shutil.rmtree(folder.with_name(precision))
        if not tried[-1].comparisons[0].differences:
            break
    faithful = [outcome for outcome in tried if outcome.kept >= _LEAST_KEPT]
    best = max(faithful, key=lambda outcome: outcome.comparisons[0].same, default=None)
    if best and not best.failed:
        folder.with_name(str(best.precision)).replace(folder)
    else:
        best = _attempt(source, folder, "fp32", change, status)
    for other in (outcome for outcome in tried if outcome is not best):
        shutil.rmtree(folder.with_name(str(other.precision)), ignore_errors=True)
        answers = f"{other.comparisons[0].same} of {other.comparisons[0].total} answers were the run's"
        best.notes.append(f"In {other.precision}, {answers}, and {_share(other.kept)} was kept.")
    return best


def _share(kept: float) -> str:
    return f"{int(1000 * kept) / 10:g}% of the change in log-probabilities"


def _attempt(
    source: ExportSource, folder: Path, precision: str, change: TrainedChange | None, status: Status
) -> ExportOutcome:
    status(f"writing the model in {precision}")
    free_memory()
    with WeightsOnDisk(folder.parent) as disk:
        model, rounding = merged_model(source, DTYPES[precision], disk)
        model.save_pretrained(folder, max_shard_size="5GB")
        del model
    source.chat.save(folder)
    for file in folder.glob("*.safetensors"):  # written as private, whatever the umask
        shutil.copymode(folder / "config.json", file)
    status(f"reloading the model in {precision}")
    model = reload_merged(folder, source)
    kept, notes = change.kept_by(model) if change else 1.0, [f"The weights are {precision}."]
    if change:
        notes[0] += f" They keep {_share(kept)} that training made."
    if rounding:
        notes[0] += f" Their rounding error is {number(100 * rounding)}% of the adapter's update."
    if source.weights.in_4_bits:
        notes.append("The adapter is merged into the dequantized 4-bit base, against which it was trained.")
    return ExportOutcome([compare_answers("transformers", model, folder, source)], notes, precision, kept)
