"""Loading an export as its users will, comparing its answers, and telling how it turned out."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import transformers

from cockpit.errors import CockpitError
from cockpit.export.source import ExportSource
from cockpit.imports import free_memory
from cockpit.models.loading import model_class, spreading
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
    options = {"trust_remote_code": source.chat.trusts_code, "use_kernels": False}
    return model_class(source.chat).from_pretrained(folder, **options, **spreading())


def require_same_tokens(folder: Path, source: ExportSource) -> None:
    """Check what an adapter's export does not copy byte for byte: its tokenizer and its stop tokens."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=source.chat.trusts_code)
    stops = transformers.GenerationConfig.from_pretrained(folder).eos_token_id
    encoded = tokenizer(source.prompts, add_special_tokens=False)["input_ids"]
    if encoded != list(map(source.chat.encode, source.prompts)) or stops != list(source.chat.stop_ids):
        raise CockpitError("The exported tokenizer does not give the run's tokens, so nothing was exported.")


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
