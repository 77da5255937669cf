"""A scratch copy of a model for sampling, with the adapter added to its weights: far fewer operations."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import chain
from typing import Any

import torch
from peft.tuners import lora

from cockpit.models.loading import without_adapter


def merged_bytes(model: Any) -> int:
    """Return the size of the layers that an adapter changes, in the dtype of the model."""
    return sum(
        layer.weight.nbytes for layer in model.modules() if _is_lora(layer) and not layer.disable_adapters
    )


def with_update(weight: torch.Tensor, update: torch.Tensor) -> torch.Tensor:
    """Return a weight with an adapter merged. bf16 is rounded at random, or a young adapter would vanish."""
    exact = weight.float() + update
    if weight.dtype != torch.bfloat16:
        return exact
    chance = torch.Generator(exact.device).manual_seed(0)
    noise = torch.randint(2**16, exact.shape, generator=chance, dtype=torch.int32, device=exact.device)
    return ((exact.view(torch.int32) + noise) & -(2**16)).view(torch.float32)  # bf16 is the upper half.


class ScratchModel:
    """A copy of a model that owns its merged layers, and shares every other weight.

    The model's own weights are never touched: merging and unmerging them in 16 bits would round them.
    """

    def __init__(self, model: Any, dtype: torch.dtype, merges: bool) -> None:
        model = without_adapter(model)
        tensors = list(chain(model.parameters(), model.buffers()))
        shared = tensors + [tensor.quant_state for tensor in tensors if hasattr(tensor, "quant_state")]
        self.model = deepcopy(model, {id(one): one for one in shared}).eval()
        self._dtype = dtype
        self._layers: list[tuple[Any, Any]] = []
        if not merges:
            return
        for name, layer in _mergeable(model, dtype):
            plain = torch.nn.Linear(1, 1, bias=False, device=layer.weight.device).requires_grad_(False)
            plain.bias = layer.bias
            self.model.set_submodule(name, plain)
            self._layers.append((layer, plain.weight))

    @torch.no_grad()
    def refresh(self) -> None:
        """Update the merged weights in place, where a compiled step expects them."""
        for layer, merged in self._layers:
            weight = layer.weight
            if _is_lora(layer):
                weight = with_update(weight, layer.get_delta_weight(layer.active_adapters[0]))
            if merged.shape != weight.shape or merged.dtype != self._dtype:
                merged.data = torch.empty_like(weight, dtype=self._dtype)
            merged.copy_(weight)

    def free(self) -> None:
        for _, merged in self._layers:
            merged.data = merged.new_empty(0)


def _mergeable(model: Any, dtype: torch.dtype) -> Iterator[tuple[str, Any]]:
    """Yield plain LoRA layers, and in full tuning the layers that autocast would convert for each token."""
    is_adapted = hasattr(model, "peft_config")
    for name, layer in without_adapter(model).named_modules():
        is_converted = not is_adapted and type(layer) is torch.nn.Linear and layer.weight.dtype != dtype
        if (_is_lora(layer) or is_converted) and "forward" not in vars(layer):
            yield name, layer


def _is_lora(layer: Any) -> bool:
    """Return whether a layer is plain LoRA, which quantized layers and variants such as DoRA are not."""
    return (
        type(layer) is lora.Linear
        and type(layer.base_layer) is torch.nn.Linear
        and layer.active_adapters[0] in layer.lora_A
        and not (layer.lora_variant or any(layer.lora_bias.values()))
    )
