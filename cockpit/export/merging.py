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

from cockpit.export.on_disk import WeightsOnDisk
from cockpit.export.source import ExportSource
from cockpit.models.loading import load_base
from cockpit.models.precision import DTYPES, choose_precision

_CPU = torch.device("cpu")


def unmerged_model(source: ExportSource, folder: Path, adapter: Path | None, disk: WeightsOnDisk) -> Any:
    """Return the model with the values that the run's trainer had, mapped from files."""
    dtype = DTYPES[choose_precision(source.chat.config)] if source.weights.adapter else torch.float32
    base = load_base(folder, source.chat, dtype, _CPU, source.weights.in_4_bits)
    if getattr(base, "hf_quantizer", None):
        # The adapter has learned against the quantized values, so these are kept, as ordinary floats.
        with disk.taking_new_weights():
            base = base.dequantize()
    return PeftModel.from_pretrained(base, adapter, torch_device="cpu") if adapter else base


def merged_model(source: ExportSource, dtype: torch.dtype, disk: WeightsOnDisk) -> tuple[Any, float | None]:
    """Return the whole model in `dtype`, and its rounding error as a share of the adapter's update."""
    model = unmerged_model(source, source.base, source.weights.adapter, disk)
    if source.weights.adapter is None:
        return _converted(model, dtype, disk), None
    _untie_if_adapted(model.get_base_model())
    sizes = [_merge(layer, dtype, disk) for layer in model.modules() if isinstance(layer, LoraLayer)]
    for layer in list(model.modules()):
        if isinstance(layer, TrainableTokensLayer):
            layer.float().merge()
        elif isinstance(layer, ModulesToSaveWrapper):  # or unloading would bring back the untrained layer
            layer.original_module = layer.modules_to_save["default"]
    update, error = (math.hypot(*norms) for norms in zip(*sizes, strict=True))
    return _converted(model.unload(), dtype, disk), error / update if update else None


def _converted(model: Any, dtype: torch.dtype, disk: WeightsOnDisk) -> Any:
    for parameter in model.parameters():
        if parameter.is_floating_point() and parameter.dtype != dtype:
            disk.move(parameter, dtype)
    return model.to(dtype)


@torch.no_grad()
def _merge(layer: Any, dtype: torch.dtype, disk: WeightsOnDisk) -> tuple[float, float]:
    """Merge one layer in fp32, round it once, and return the norms of the update and of the error."""
    inner = layer.float().get_base_layer()
    # Not only `weight`: a mixture of experts keeps its weights under other names.
    before = parameters_to_vector(inner.parameters())
    layer.merge()
    exact = parameters_to_vector(inner.parameters())
    for parameter in inner.parameters():
        disk.move(parameter, dtype)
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
