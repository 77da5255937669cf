"""Attention for one new token a row, which reads the key-value cache where it lies.

Under any mask, transformers' SDPA path first copies each key and value head once for every query head that
shares it. With one token a row, those query heads can take the place of the sequence instead.
"""

from typing import Any

import torch
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward


def use_grouped_attention() -> None:
    """Make every model of this process use this attention, which gives the same results as SDPA."""
    AttentionInterface.register("sdpa", _attention)


def _attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    rows, heads, length, width = query.shape
    is_decoding = length == 1 and not module.training and options.get("position_bias") is None
    if not is_decoding or attention_mask is None or attention_mask.size(1) > 1 or heads == key.size(1):
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    grouped = query.reshape(rows, key.size(1), -1, width)
    output = torch.nn.functional.scaled_dot_product_attention(
        grouped, key, value, attention_mask, scale=options.get("scaling")
    )
    return output.reshape(rows, 1, heads, -1), None
