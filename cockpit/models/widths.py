"""The mean widths of a model's layers."""

from statistics import fmean
from typing import Any

import numpy as np


def _layer_configs(config: Any) -> list[Any]:
    text = config.get_text_config()
    return list(text.per_layer_config) if text.is_heterogeneous else [text]


def inner_width(config: Any) -> int:
    """Return the mean width of the feed-forward parts, counting every expert that a token passes through."""
    widths = []
    for layer in _layer_configs(config):
        inner = getattr(layer, "moe_intermediate_size", None) or getattr(layer, "intermediate_size", None)
        widths.append(
            np.mean(inner or 4 * layer.hidden_size) * (getattr(layer, "num_experts_per_tok", None) or 1)
        )
    return round(fmean(widths))


def query_width(config: Any) -> int:
    return _heads_width(config, "num_attention_heads")


def key_width(config: Any) -> int:
    return _heads_width(config, "num_key_value_heads")


def _heads_width(config: Any, count: str) -> int:
    """A model without attention is taken to have one wide head."""
    widths = []
    for layer in _layer_configs(config):
        heads = getattr(layer, "num_attention_heads", None) or 1
        head = getattr(layer, "head_dim", None) or layer.hidden_size // heads
        widths.append(head * (getattr(layer, count, None) or heads))
    return round(fmean(widths))


def normed_width(model: Any) -> int:
    """Return how many numbers of a token pass through the norms of one layer."""
    text = model.config.get_text_config()
    heads = {"q_norm": query_width(text), "k_norm": key_width(text)}
    norms = (name for name, one in model.get_decoder().named_modules() if "Norm" in type(one).__name__)
    return (
        sum(heads.get(name.rpartition(".")[2], text.hidden_size) for name in norms) // text.num_hidden_layers
    )
