"""Loading an export as its users will, with no help from cockpit, and comparing its answers."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import transformers

from cockpit.export.outcome import Comparison
from cockpit.export.source import Source
from cockpit.imports import free_memory
from cockpit.models.loading import load, model_class
from cockpit.models.precision import device


def reload_merged(folder: Path, source: Source) -> Any:
    free_memory()
    # A model trained in 4 bits may not fit its GPU in 16.
    placing = "auto" if device().type == "cuda" else None
    loader = model_class(source.chat)
    return loader.from_pretrained(folder, device_map=placing, trust_remote_code=source.chat.trusts_code)


def compare_adapter(folder: Path, source: Source) -> Comparison:
    # The base is no part of the export, so it is loaded as in training.
    model = load(replace(source.weights, adapter=folder), source.base, source.chat)
    model.get_base_model().generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return compare_answers("peft", model, folder, source)


def compare_answers(loader: str, model: Any, folder: Path, source: Source) -> Comparison:
    """The tokenizer and the stop tokens are the export's own."""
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
