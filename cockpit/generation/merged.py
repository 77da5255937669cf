"""Sampling from a scratch copy of the weights with the adapter added, which takes far fewer operations."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from peft.tuners import lora


def merged_bytes(model: Any) -> int:
    return sum(layer.base_layer.weight.nbytes for layer in _mergeable(model))


@contextmanager
def merged(model: Any) -> Iterator[None]:
    """The model's own weights are not touched: merging and unmerging in 16 bits would round them."""
    layers = _mergeable(model)
    try:
        with torch.no_grad():
            for layer in layers:
                base = layer.base_layer
                weight = (base.weight + layer.get_delta_weight("default")).to(base.weight.dtype)
                layer.forward = partial(torch.nn.functional.linear, weight=weight, bias=base.bias)
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)


def _mergeable(model: Any) -> list[Any]:
    """Plain LoRA on plain layers. Quantized ones and variants such as DoRA stay as they are."""
    return [
        layer
        for layer in model.modules()
        if type(layer) is lora.Linear
        and type(layer.base_layer) is torch.nn.Linear
        and "default" in layer.lora_A
        and not (layer.lora_variant or layer.lora_bias["default"] or "forward" in vars(layer))
    ]
