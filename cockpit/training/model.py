"""The model that a job trains."""

import re
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.utils import TrainableTokensWrapper

from cockpit.errors import InputError
from cockpit.files import read_json
from cockpit.models.chat_format import ChatFormat
from cockpit.models.embeddings import token_layers, untrained_tokens
from cockpit.models.loading import is_quantized, load_model
from cockpit.models.precision import DTYPES, device
from cockpit.runs.weights import Weights
from cockpit.spec.job import Job
from cockpit.training.unsloth_backend import unsloth_model


def starting_model(
    job: Job, start: Weights, base: Path, chat: ChatFormat, checkpoint: Path | None = None
) -> Any:
    """The policy before this run has changed it, laid out so that the run's `checkpoint` can be loaded."""
    if job.backend == "unsloth":
        model = unsloth_model(job, base, start.adapter, chat, language_layers)
    else:
        model = _with_transformers(job, start, base, chat, checkpoint)
    if job.trl.get("disable_dropout", True):
        _disable_dropout(model)
    if isinstance(model, PeftModel):
        for name, module in model.named_modules():
            if ".lora_dropout." in name and isinstance(module, torch.nn.Dropout):
                module.p = job.lora.dropout
        if isinstance(head := model.get_output_embeddings(), TrainableTokensWrapper):
            vars(head)["bias"] = head.original_module.bias  # TRL reads it, and PEFT passes on only the weight
        # Saved adapters name their base as others would load it, not by its place in this machine's cache.
        config = model.peft_config["default"]
        config.base_model_name_or_path, config.revision = start.base, start.revision
    return model


def language_layers(model: Any) -> str:
    """All linear layers, but in a vision-language model only those of its language model."""
    if getattr(model.config, "vision_config", None) is None:
        return "all-linear"
    decoder = model.get_decoder()
    prefix = next(name for name, module in model.named_modules() if module is decoder)
    leaves = {
        name.rpartition(".")[2] for name, m in decoder.named_modules() if isinstance(m, torch.nn.Linear)
    }
    return rf"{re.escape(prefix)}\..*\.({'|'.join(sorted(leaves))})"


def _with_transformers(
    job: Job, start: Weights, base: Path, chat: ChatFormat, checkpoint: Path | None
) -> Any:
    require_trainable(job, start, base)
    # Trained weights stay in fp32, where small updates are not rounded away. PEFT does so for adapters.
    dtype = torch.float32 if job.tuning == "full" else DTYPES[job.train.precision]
    model = load_model(
        base, chat, dtype, torch.device("cpu") if job.fsdp else device(), in_4_bits=job.tuning == "qlora"
    )
    if device().type == "cpu" and not job.fsdp:
        for parameter in filter(torch.is_floating_point, model.parameters()):
            parameter.data = parameter.data.clone()  # or it would change with the file that it is mapped from
    if start.adapter:
        model = PeftModel.from_pretrained(model, start.adapter, is_trainable=job.tuning != "full")
    if job.tuning == "full":
        return (model.merge_and_unload() if start.adapter else model).requires_grad_(True)
    if start.adapter:
        return model
    config = lora_config(job, model)
    if checkpoint:
        config.trainable_token_indices = read_json(checkpoint / "adapter_config.json").get(
            "trainable_token_indices"
        )
    elif tokens := untrained_tokens(model, {*chat.template_tokens(), *chat.tokens_in_data}):
        config.trainable_token_indices = token_layers(model, tokens)
    return get_peft_model(model, config)


def require_trainable(job: Job, start: Weights, base: Path) -> None:
    if job.tuning == "full" and is_quantized(base):
        raise InputError(
            f"{start.base} is quantized, so its weights cannot be trained.", "Use qlora.", key="tuning"
        )


def lora_config(job: Job, model: Any) -> Any:
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=job.lora.rank,
        lora_alpha=job.lora.alpha,
        target_modules=job.lora.modules or language_layers(model),
        lora_dropout=job.lora.dropout,
    )


def _disable_dropout(model: Any) -> None:
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        # Attention layers keep a bare probability instead of a Dropout module.
        for name, value in list(vars(module).items()):
            if "dropout" in name and isinstance(value, float):
                setattr(module, name, 0.0)
