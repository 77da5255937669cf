"""Writing a model's weights a few layers at a time, so that no process ever holds them all."""

import re
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.distributed.fsdp import FSDPModule
from transformers.core_model_loading import revert_weight_conversion
from transformers.dynamic_module_utils import custom_object_save
from transformers.integrations.bitsandbytes import Bnb4bitDeserialize

from cockpit.files import write_json

_NUMBERS_IN_A_FILE = 2**30
_LAYER = re.compile(r".*?\.\d+\.")


def _pieces_of(sizes: Mapping[str, int]) -> Iterator[list[str]]:
    """Yield the names in each file. A layer stays whole, since its weights may be saved as one."""
    piece = list[str]()
    for _, names in groupby(sizes, lambda name: found[0] if (found := _LAYER.match(name)) else ""):
        if sum(sizes[name] for name in piece) >= _NUMBERS_IN_A_FILE:
            yield piece
            piece = []
        piece += names
    yield piece


def write_model(
    model: Any, sizes: Mapping[str, int], read: Callable[[list[str]], dict[str, Tensor]], folder: Path
) -> None:
    """Write what `save_pretrained` would. `sizes` names the weights, and `read` gives some on the CPU."""
    folder.mkdir(parents=True, exist_ok=True)
    pieces, files, total = list(_pieces_of(sizes)), dict[str, str](), 0
    plain = _plain_copy(model)
    for number, names in enumerate(pieces, 1):
        file = f"model-{number:05}-of-{len(pieces):05}.safetensors" if pieces[1:] else "model.safetensors"
        # Experts are saved as slices of one tensor, and safetensors takes none that share memory.
        converted = revert_weight_conversion(plain, read(names))
        saved = {name: one.clone(memory_format=torch.contiguous_format) for name, one in converted.items()}
        save_file(saved, folder / file, metadata={"format": "pt"})
        files |= dict.fromkeys(saved, file)
        total += sum(tensor.nbytes for tensor in saved.values())
    if pieces[1:]:
        index = {"metadata": {"total_size": total}, "weight_map": files}
        write_json(folder / "model.safetensors.index.json", index)
    config = deepcopy(model.config)
    config.architectures = [type(plain).__name__]
    if model.is_remote_code():
        custom_object_save(plain, folder, config)
    vars(config).pop("quantization_config", None)
    for part in (config, model.generation_config):
        part.save_pretrained(folder)


def _plain_copy(model: Any) -> Any:
    """Return a shallow copy in the model's own class, without FSDP's, that knows nothing of 4 bits."""
    kind: Any = next(one for one in type(model).__mro__ if not issubclass(one, FSDPModule))
    plain = kind.__new__(kind)
    vars(plain).update(vars(model))
    if conversions := getattr(model, "_weight_conversions", None):
        plain._weight_conversions = list(filter(_is_reversible, conversions))
    return plain


def _is_reversible(conversion: Any) -> bool:
    """Weights that were read in 4 bits are written as ordinary ones."""
    return not any(isinstance(step, Bnb4bitDeserialize) for step in getattr(conversion, "operations", ()))
