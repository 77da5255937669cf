"""A checkpoint under FSDP: each rank writes its own slices, while training goes on.

The optimizer's state stays sharded. Rank 0 joins the weights' slices into ordinary files, a few layers at a
time, so that any checkpoint can be chatted with, forked and exported.
"""

import shutil
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import torch
from peft import PeftModel
from torch.distributed.checkpoint.filesystem import FileSystemReader, FileSystemWriter
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import async_save, save

from cockpit.runs.weights import SHARDED_OPTIMIZER
from cockpit.training import distributed
from cockpit.training.weight_files import write_model

_SLICES = "weight-slices"
_BYTES_PER_PARAMETER = 12
"""A weight and Adam's two moments are in fp32."""

warnings.filterwarnings("ignore", "torch.distributed is disabled")  # Rank 0 reads the slices by itself.


def begin_saving(model: Any, optimizer: Any, folder: Path) -> Callable[[], None]:
    """Take a copy of the state, and return a function that waits until it is written. All ranks call this."""
    parts = {SHARDED_OPTIMIZER: _moments(model, optimizer)}
    if not isinstance(model, PeftModel):  # An adapter is small enough to gather.
        weights = model.state_dict().items()
        parts[_SLICES] = {name: one for name, one in weights if name not in model.all_tied_weights_keys}
    shapes = {name: (tensor.shape, tensor.dtype) for name, tensor in parts.get(_SLICES, {}).items()}
    has_room, writes = _has_room_for_a_copy(model), list[Any]()
    for name, state in parts.items():
        # To copy ahead, the writer's thread would open a context on the first GPU, whatever its rank.
        writer = FileSystemWriter(folder / name, per_thread_copy_ahead=0)
        options: dict[str, Any] = {"storage_writer": writer, "process_group": _group(name)}
        if has_room:
            writes.append(async_save(state, **options))
        else:
            save(state, **options)

    def read(names: list[str]) -> dict[str, torch.Tensor]:
        tensors = {name: torch.empty(shapes[name][0], dtype=shapes[name][1]) for name in names}
        load(tensors, checkpoint_id=folder / _SLICES, no_dist=True)
        return tensors

    def finish() -> None:
        for write in writes:
            write.result()
        if shapes:
            write_model(model, {name: shape.numel() for name, (shape, _) in shapes.items()}, read, folder)
            shutil.rmtree(folder / _SLICES)

    return finish


def load_optimizer(model: Any, optimizer: Any, folder: Path) -> None:
    """Give each rank its slices, however many ranks have written them."""
    get_optimizer_state_dict(model, optimizer)  # This creates the tensors to read into.
    saved = FileSystemReader(folder / SHARDED_OPTIMIZER).read_metadata().state_dict_metadata
    trained = {key.rpartition(".")[0] for key in saved}
    for name, parameter in model.named_parameters():
        if name not in trained:  # It has had no gradient, as in a vision tower that saw no image.
            optimizer.state.pop(parameter, None)
    load(_moments(model, optimizer), checkpoint_id=folder / SHARDED_OPTIMIZER)


def _moments(model: Any, optimizer: Any) -> dict[str, Any]:
    return {name: optimizer.state[one] for name, one in model.named_parameters() if one in optimizer.state}


def _has_room_for_a_copy(model: Any) -> bool:
    """Return whether main memory could hold every rank's copy. Otherwise training waits for the disk."""
    trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    needed = _BYTES_PER_PARAMETER * trained * distributed.ranks_here() / distributed.world_size()
    return all(distributed.all_gather(needed < 0.7 * psutil.virtual_memory().available))


@cache
def _group(part: str) -> Any:
    """A thread's messages need a group of their own, or they would mix with those of training."""
    return torch.distributed.new_group(backend="gloo", timeout=distributed.PATIENCE)
