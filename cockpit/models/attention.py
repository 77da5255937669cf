"""The attention function of our models. A forward pass may bring its own, as the keyword `attend`."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask

EAGER = "eager_or_given"
"""Eager attention has this name once it takes `attend`, since transformers lets no one replace "eager"."""

Attend = Callable[..., Tensor]
"""It takes a layer, its queries, keys and values, and the layer's options. Its output has tokens first."""


def use_our_attention() -> None:
    """Give every model of this process our SDPA, which has the same results as transformers' own."""
    AttentionInterface.register("sdpa", _SDPA)


def accept_given_attention(model: Any) -> None:
    """Let the model's passes take `attend`. Without it they give the same results as before."""
    use_our_attention()
    AttentionInterface.register(EAGER, partial(_given_or, eager_attention))
    AttentionMaskInterface.register(EAGER, eager_mask)
    if (text := model.config.get_text_config())._attn_implementation == "eager":
        text._attn_implementation = EAGER


def inputs_for(attend: Attend, device: torch.device) -> dict[str, Any]:
    """Return a pass's keywords. Given any mask of four dimensions, transformers makes none of its own."""
    return {"attend": attend, "attention_mask": torch.empty(1, 1, 0, 0, device=device)}


def eager_attention(module: Any, *tensors: Tensor | None, **options: Any) -> tuple[Tensor, Any]:
    """Run the plain attention that a layer's own source file defines."""
    source: Any = inspect.getmodule(type(module))
    return source.eager_attention_forward(module, *tensors, **options)


def sliding_window(config: Any) -> int | None:
    """Return the sliding layers' window. A config may carry keys that its architecture ignores."""
    text = config.get_text_config()
    return text.sliding_window if hasattr(type(text), "sliding_window") else None


def window_of(module: Any) -> int | None:
    """Return how many tokens an attention layer sees, counting the one that looks, or None for all."""
    config = module.config
    slides = not hasattr(type(config), "layer_types") or "sliding" in config.layer_types[module.layer_idx]
    return sliding_window(config) if slides else None


def causal_mask(distances: Tensor, window: int | None, dtype: torch.dtype) -> Tensor:
    """Return what is added to the scores of keys that come so many places before their queries."""
    sees = (distances >= 0) & (distances < window) if window else distances >= 0
    return torch.zeros_like(sees, dtype=dtype).masked_fill_(~sees, -torch.inf)


def computed_in(tensor: Tensor) -> torch.dtype:
    """Return the dtype that attention would convert a tensor to."""
    kind = tensor.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else tensor.dtype


def has_flash_attention(query: Tensor) -> bool:
    """Return whether a GPU has the one kernel that takes grouped heads without holding every score."""
    is_half = computed_in(query) != torch.float32
    return query.is_cuda and is_half and torch.cuda.get_device_capability(query.device) >= (8, 0)


def _given_or(
    usual: Callable[..., tuple[Tensor, Any]],
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    attend: Attend | None = None,
    **options: Any,
) -> tuple[Tensor, Any]:
    if attend is None:
        return usual(module, query, key, value, attention_mask, **options)
    return attend(module, query, key, value, **options), None


def _sdpa(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Do what transformers' SDPA does, but for two cases in which grouped heads cost it much memory."""
    rows, heads, length, width = query.shape
    groups = heads // key.size(1)
    is_decoding = length == 1 and not module.training and options.get("position_bias") is None
    if groups > 1 and is_decoding and mask is not None and mask.size(1) == 1:
        # The query heads of a group take the place of the sequence, so the keys are not copied for each.
        grouped = query.reshape(rows, key.size(1), -1, width)
        output = torch.nn.functional.scaled_dot_product_attention(
            grouped, key, value, mask, scale=options.get("scaling")
        )
        return output.reshape(rows, 1, heads, -1), None
    takes_groups = mask is None and key.size(3) == value.size(3) <= 256
    if groups > 1 and takes_groups and query.is_cuda and not has_flash_attention(query):
        key, value = (tensor.repeat_interleave(groups, 1) for tensor in (key, value))
    return sdpa_attention_forward(module, query, key, value, mask, **options)


_SDPA = partial(_given_or, _sdpa)
