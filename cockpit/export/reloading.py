"""Loading an export as its users will, comparing its answers, and telling how it turned out."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import transformers

from cockpit.export.source import ExportSource
from cockpit.imports import free_memory
from cockpit.models.loading import load, model_class
from cockpit.models.precision import device
from cockpit.text import one_line


@dataclass(frozen=True)
class Comparison:
    loader: str
    total: int
    differences: list[tuple[str, str]]
    """Each pair is the run's answer and the export's, where they are not the same."""

    @property
    def same(self) -> int:
        return self.total - len(self.differences)

    def __str__(self) -> str:
        share = f"{self.same} of {self.total} prompts"
        return f"Loaded by {self.loader}, it gives the run's greedy answer to {share}."


@dataclass
class ExportOutcome:
    comparisons: list[Comparison]
    notes: list[str] = field(default_factory=list)
    precision: str | None = None
    """A whole model's precision is fp16, bf16 or fp32."""
    kept: float = 1.0
    """This is the share of training's change that the export keeps."""

    @property
    def failed(self) -> bool:
        """Whether no answer is the run's. Rounding tips a close choice now and then, but not always."""
        return any(comparison.same == 0 for comparison in self.comparisons)

    def lines(self) -> list[str]:
        lines = list(self.notes)
        for comparison in self.comparisons:
            lines.append(str(comparison))
            for wanted, found in comparison.differences:
                lines += [f"  run:    {one_line(wanted)}", f"  export: {one_line(found)}"]
        return lines


def reload_merged(folder: Path, source: ExportSource) -> Any:
    free_memory()
    # A model trained in 4 bits may not fit its GPU in 16.
    placing = "auto" if device().type == "cuda" else None
    loader = model_class(source.chat)
    return loader.from_pretrained(folder, device_map=placing, trust_remote_code=source.chat.trusts_code)


def compare_adapter(folder: Path, source: ExportSource) -> Comparison:
    # The base is no part of the export, so it is loaded as in training.
    model = load(replace(source.weights, adapter=folder), source.base, source.chat)
    model.get_base_model().generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return compare_answers("peft", model, folder, source)


def compare_answers(loader: str, model: Any, folder: Path, source: ExportSource) -> Comparison:
    """Compare a model's answers with the run's, using the export's own tokenizer and stop tokens."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=source.chat.trusts_code)
    differences = []
    for example in source.examples:
        encoded = tokenizer(
            example.prompt, add_special_tokens=False, return_token_type_ids=False, return_tensors="pt"
        ).to(model.device)
        output = model.generate(**encoded, max_new_tokens=example.length, do_sample=False)
        answer = output[0, encoded["input_ids"].size(1) :].tolist()
        if answer != example.answer:
            differences.append((source.chat.tokenizer.decode(example.answer), tokenizer.decode(answer)))
    return Comparison(loader, len(source.examples), differences)
