"""The merged model as a GGUF file, for llama.cpp and Ollama."""

import shutil
from dataclasses import replace
from pathlib import Path

from cockpit.export import llama_cpp
from cockpit.export.merged import write_merged
from cockpit.export.modelfile import Turns, modelfile, without_start_token
from cockpit.export.reloading import Comparison, ExportOutcome
from cockpit.export.source import ExportSource, Status
from cockpit.files import read_json, write_json
from cockpit.imports import free_memory

MODEL_FILE, PROJECTOR_FILE = "model.gguf", "mmproj.gguf"


def write_gguf(source: ExportSource, folder: Path, status: Status) -> ExportOutcome:
    merged = folder.with_name("merged")
    outcome = write_merged(source, merged, status)
    outcome.comparisons = [replace(outcome.comparisons[0], loader="transformers before conversion")]
    free_memory()
    turns = Turns.of(source.chat)
    _prepare(merged, source, turns)
    status("converting to GGUF")
    options = ("--outtype", str(outcome.precision).replace("fp", "f"), "--model-name", source.run.name)
    llama_cpp.convert(merged, folder / MODEL_FILE, *options)
    if source.sees_images:
        llama_cpp.convert(merged, folder / PROJECTOR_FILE, "--mmproj", *options)
    source.chat.save(folder)
    files = [MODEL_FILE, PROJECTOR_FILE] if source.sees_images else [MODEL_FILE]
    text = modelfile(files, turns, source.chat.system, source.stop_tokens)
    (folder / "Modelfile").write_text(text, encoding="utf-8")
    if source.chat.tools:
        outcome.notes.append("The Modelfile's template does not offer tools. The GGUF file's own does.")
    if not turns.reproduce(source.chat):
        outcome.notes.append(
            "The Modelfile's template differs from the model's own in some conversations: check it."
        )
    if runner := llama_cpp.find(llama_cpp.RUNNER):
        status("asking llama.cpp for its answers")
        outcome.comparisons.append(_compare(runner, folder / MODEL_FILE, source, merged / "prompt.txt"))
    else:
        outcome.notes.append(f"The GGUF file itself was not tried, as {llama_cpp.RUNNER} was not found.")
    return outcome


def _prepare(merged: Path, source: ExportSource, turns: Turns) -> None:
    # The converter reads some vocabularies only from SentencePiece's file, which transformers does not save.
    if (source.base / "tokenizer.model").is_file():
        shutil.copyfile(source.base / "tokenizer.model", merged / "tokenizer.model")
    # GGUF names one end token. It must be the one that ends a reply.
    if ending := next((t for t in source.stop_tokens if turns.after_answer.lstrip().startswith(t)), None):
        settings = merged / "tokenizer_config.json"
        write_json(settings, read_json(settings) | {"eos_token": ending})


def _compare(runner: Path, model: Path, source: ExportSource, prompt_file: Path) -> Comparison:
    chat, differences = source.chat, []
    for example in source.examples:
        prompt_file.write_bytes(without_start_token(example.prompt, chat).encode())
        context = len(chat.encode(example.prompt)) + 2 * example.length
        found = llama_cpp.complete(runner, model, prompt_file, example.length, context).strip()
        if found != (wanted := chat.decode(example.answer).strip()):
            differences.append((wanted, found))
    return Comparison("llama.cpp", len(source.examples), differences)
