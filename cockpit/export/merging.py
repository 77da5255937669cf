"""Adding an adapter to its base without losing what it learned."""

import math
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from peft.tuners.lora import LoraLayer
from peft.tuners.trainable_tokens import TrainableTokensLayer
from peft.utils import ModulesToSaveWrapper
from torch.nn.utils import parameters_to_vector

from cockpit.export.source import ExportSource
from cockpit.models.loading import is_quantized, load_base
from cockpit.models.precision import DTYPES, choose_precision

_CPU = torch.device("cpu")


def unmerged_model(source: ExportSource, folder: Path, adapter: Path | None) -> Any:
    """Load the model into main memory, with the values that the run's trainer had."""
    dtype = DTYPES[choose_precision(source.chat.config)] if source.weights.adapter else torch.float32
    base = load_base(folder, source.chat, dtype, _CPU, source.weights.in_4_bits)
    if source.weights.in_4_bits or is_quantized(folder):
        # The adapter has learned against the quantized values, so these are kept, as ordinary floats.
        base = base.dequantize()
    return PeftModel.from_pretrained(base, adapter, torch_device="cpu") if adapter else base


def merged_model(source: ExportSource, dtype: torch.dtype) -> tuple[Any, float | None]:
    """Return the whole model in `dtype`, and its rounding error as a share of the adapter's update."""
    if source.weights.adapter is None:
        return load_base(source.base, source.chat, dtype, _CPU), None
    model = unmerged_model(source, source.base, source.weights.adapter)
    _untie_if_adapted(model.get_base_model())
    sizes = [_merge(layer, dtype) for layer in model.modules() if isinstance(layer, LoraLayer)]
    for layer in list(model.modules()):
        if isinstance(layer, TrainableTokensLayer):
            layer.float().merge()
        elif isinstance(layer, ModulesToSaveWrapper):  # or unloading would bring back the untrained layer
            layer.original_module = layer.modules_to_save["default"]
    update, error = (math.hypot(*norms) for norms in zip(*sizes, strict=True))
    return model.unload().to(dtype), error / update if update else None


@torch.no_grad()
def _merge(layer: Any, dtype: torch.dtype) -> tuple[float, float]:
    """Merge one layer in fp32, round it once, and return the norms of the update and of the error."""
    inner = layer.float().get_base_layer()
    # Not only `weight`: a mixture of experts keeps its weights under other names.
    before = parameters_to_vector(inner.parameters())
    layer.merge()
    exact = parameters_to_vector(inner.parameters())
    inner.to(dtype)
    return float(before.sub_(exact).norm()), float(exact.sub_(exact.to(dtype)).norm())


def _untie_if_adapted(model: Any) -> None:
    """Untie the embedding and the output layer, so that an update to one does not reach the other."""
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    adapted = isinstance(embedding, LoraLayer) or isinstance(head, LoraLayer)
    if adapted and embedding.weight is head.weight:
        inner = head.get_base_layer() if isinstance(head, LoraLayer) else head
        inner.weight = torch.nn.Parameter(inner.weight.detach().clone())
    if adapted or any(isinstance(layer, ModulesToSaveWrapper) for layer in (embedding, head)):
        model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
