"""The whole model in 16 bits, in whichever format keeps the run's answers."""

import shutil
from pathlib import Path

from cockpit.export.merging import merged_model
from cockpit.export.outcome import Outcome
from cockpit.export.reloading import compare_merged
from cockpit.export.source import Source, Status, free_memory
from cockpit.models.precision import DTYPES
from cockpit.text import number


def write_merged(source: Source, folder: Path, status: Status) -> Outcome:
    """fp16 rounds eight times more finely than bf16, but some models overflow it, so the answers decide."""
    fine = _attempt(source, folder, "fp16", status)
    if not fine.comparisons[0].differences:
        return fine
    other = folder.with_name("bf16")
    wide = _attempt(source, other, "bf16", status)
    best, worst = (wide, fine) if wide.comparisons[0].same > fine.comparisons[0].same else (fine, wide)
    shutil.rmtree(other if best is fine else folder)
    if best is wide:
        other.rename(folder)
    tried = worst.comparisons[0]
    best.notes.append(f"In {worst.precision}, {tried.same} of {tried.total} answers were the run's.")
    return best


def _attempt(source: Source, folder: Path, precision: str, status: Status) -> Outcome:
    status(f"writing the model in {precision}")
    free_memory()
    model, rounding = merged_model(source, DTYPES[precision])
    model.save_pretrained(folder)
    del model
    source.chat.save(folder)
    for file in folder.glob("*.safetensors"):  # written as private, whatever the umask
        shutil.copymode(folder / "config.json", file)
    notes = [f"The weights are {precision}."]
    if rounding is not None:
        notes[0] += f" Their rounding error is {number(100 * rounding)}% of the adapter's update."
    if source.in_4_bits:
        notes.append("The adapter is merged into the dequantized 4-bit base, against which it was trained.")
    status(f"reloading the model in {precision}")
    return Outcome([compare_merged(folder, source)], notes, precision)
