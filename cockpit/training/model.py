"""The model that a job trains."""

import re
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils import TrainableTokensWrapper
from transformers.pytorch_utils import Conv1D

from cockpit.config.job import Job
from cockpit.config.memory import Shape
from cockpit.errors import InputError
from cockpit.files import read_json
from cockpit.models.attention import sliding_window
from cockpit.models.chat_format import ChatFormat
from cockpit.models.embeddings import token_layers, untrained_tokens
from cockpit.models.loading import is_quantized, load, model_class, without_adapter
from cockpit.models.precision import DTYPES, device
from cockpit.models.prefix_sharing import why_job_shares_none, why_not_shared
from cockpit.models.widths import inner_width, key_width, normed_width, query_width
from cockpit.runs.weights import Weights
from cockpit.training import distributed
from cockpit.training.other_models import other_parameters
from cockpit.training.unsloth_backend import unsloth_model

_LINEAR = (torch.nn.Linear, Conv1D)
_COPIES_OF_SCORES = 4
_LAYOUT = ("target_modules", "target_parameters", "rank_pattern", "alpha_pattern", "trainable_token_indices")
# PEFT takes a feed-forward layer's name to mean every expert too.
_FEED_FORWARD = {"mlp", "feed_forward", "block_sparse_moe", "experts", "router", "gate"}


def starting_model(
    job: Job, start: Weights, base: Path, chat: ChatFormat, checkpoint: Path | None = None
) -> Any:
    """Load the model that the run starts from, with the layers that its `checkpoint` needs."""
    if job.backend == "unsloth":
        dtype = DTYPES[job.train.precision]
        model = unsloth_model(job, base, start.adapter, dtype, language_layers, bool(chat.processor))
        without_adapter(model).generation_config = chat.generation_config()
    else:
        model = _with_transformers(job, start, base, chat, checkpoint)
    if job.trl.get("disable_dropout", True):
        _disable_dropout(model)
    if job.trl.get("cast_lm_head_to_fp32"):
        _cast_head_to_fp32(model.get_output_embeddings())
    if isinstance(model, PeftModel):
        for name, module in model.named_modules():
            if ".lora_dropout." in name and isinstance(module, torch.nn.Dropout):
                module.p = job.lora.dropout
            if isinstance(module, BaseTunerLayer) and job.train.precision != "fp32":
                module.cast_input_dtype_enabled = False  # Autocast would only cast each input back from fp32.
        if isinstance(head := model.get_output_embeddings(), TrainableTokensWrapper):
            vars(head)["bias"] = head.original_module.bias  # TRL reads it, and PEFT passes on only the weight
        # Saved adapters name their base as others would load it, not by its place in this machine's cache.
        config = model.peft_config["default"]
        config.base_model_name_or_path = start.base
        config.revision = start.revision
    return model


def language_layers(model: Any) -> str:
    """Return a pattern for the language model's linear layers, or only attention's if it has experts."""
    has_experts = any(name.rpartition(".")[2] == "experts" for name, _ in model.named_modules())
    if getattr(model.config, "vision_config", None) is None and not has_experts:
        return "all-linear"
    decoder = model.get_decoder()
    prefix = next(name for name, module in model.named_modules() if module is decoder)
    paths = [name.split(".") for name, one in decoder.named_modules() if isinstance(one, torch.nn.Linear)]
    if has_experts:
        paths = [path for path in paths if not _FEED_FORWARD & set(path)]
    ends = {r"\.".join(path[-2:]) for path in paths if len(path) > 2}
    return rf"{re.escape(prefix)}\..*\.({'|'.join(sorted(ends))})"


def _with_transformers(
    job: Job, start: Weights, base: Path, chat: ChatFormat, checkpoint: Path | None
) -> Any:
    require_trainable(job, start, base)
    # Trained weights stay in fp32, where small updates are not rounded away. PEFT does so for adapters.
    dtype = torch.float32 if job.tuning == "full" else DTYPES[job.train.precision]
    # Under FSDP only rank 0 reads the weights, and hands each rank its slice.
    place = torch.device("meta" if distributed.rank() else "cpu") if job.fsdp else device()
    in_4_bits, is_trainable = job.tuning == "qlora", job.tuning != "full"
    model = load(start, base, chat, dtype=dtype, place=place, in_4_bits=in_4_bits, is_trainable=is_trainable)
    if device().type == "cpu" and not job.fsdp:
        for parameter in filter(torch.is_floating_point, model.parameters()):
            parameter.data = parameter.data.clone()  # or it would change with the file that it is mapped from
    if job.tuning == "full":
        return (model.merge_and_unload() if start.adapter else model).requires_grad_(True)
    if start.adapter:
        for parameter in (parameter for parameter in model.parameters() if parameter.requires_grad):
            parameter.data = parameter.data.float()  # PEFT leaves whole layers that it saves in 16 bits
        return model
    config, used = lora_config(job, model), {*chat.template_tokens(), *chat.tokens_in_data}
    if checkpoint:
        saved = read_json(checkpoint / "adapter_config.json")
        for key in _LAYOUT:
            setattr(config, key, saved.get(key, getattr(config, key)))
    elif not job.rl.vllm:
        tokens = distributed.from_rank_0(None if distributed.rank() else untrained_tokens(model, used))
        if tokens:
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


def shape_of(job: Job, chat: ChatFormat, base: Path, longest: int) -> Shape:
    with torch.device("meta"):
        model = model_class(chat).from_config(deepcopy(chat.config), trust_remote_code=chat.trusts_code)
        parameters, head = sum(map(torch.numel, model.parameters())), model.get_output_embeddings()
        linear = sum(m.weight.numel() for m in model.modules() if isinstance(m, _LINEAR) and m is not head)
        adapted = get_peft_model(model, lora_config(job, model))
    text = chat.config.get_text_config()
    return Shape(
        parameters=parameters,
        unquantized_parameters=parameters - linear,
        adapter_parameters=sum(p.numel() for p in adapted.parameters() if p.requires_grad),
        layers=text.num_hidden_layers,
        width=text.hidden_size,
        inner_width=inner_width(text),
        key_value_width=key_width(text),
        query_width=query_width(text),
        normed_width=normed_width(model),
        vocabulary=text.vocab_size,
        is_quantized=is_quantized(base),
        longest=longest,
        can_share_prefixes=why_not_shared(model.config, longest) is None,
        experts_per_token=getattr(text, "num_experts_per_tok", None) or 0,
        numbers_per_pair=_numbers_per_pair(job, model.config, longest),
        other_parameters=other_parameters(job),
    )


def _numbers_per_pair(job: Job, config: Any, longest: int) -> int:
    """Eager attention holds several copies of each head's scores, and a sliding window holds a mask."""
    text, has_branches = config.get_text_config(), why_job_shares_none(job, config, longest) is None
    if text._attn_implementation == "eager" and not (has_branches and text.model_type == "gpt_oss"):
        return _COPIES_OF_SCORES * text.num_attention_heads
    return 2 if not has_branches and longest > (sliding_window(config) or longest) else 0


def _cast_head_to_fp32(head: Any) -> None:
    if type(head) is not torch.nn.Linear or head.bias is not None:
        raise InputError("Only a plain output layer can be kept in fp32.", key="trl.cast_lm_head_to_fp32")
    if head.weight.dtype != torch.float32:  # it is frozen, so it need not stay tied
        head.weight = torch.nn.Parameter(head.weight.float(), requires_grad=False)

    def forward(states: torch.Tensor) -> torch.Tensor:
        with torch.autocast(states.device.type, enabled=False):
            return torch.nn.functional.linear(states.float(), head.weight.float())

    head.forward = forward


def _disable_dropout(model: Any) -> None:
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        # Attention layers keep a bare probability instead of a Dropout module.
        for name, value in list(vars(module).items()):
            if "dropout" in name and isinstance(value, float):
                setattr(module, name, 0.0)
