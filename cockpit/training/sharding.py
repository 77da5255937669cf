"""FSDP: each process keeps a slice of every weight, gradient and optimizer moment."""

from typing import Any

from torch.distributed.checkpoint import state_dict as states
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard

from cockpit.models.precision import device

_WHOLE = states.StateDictOptions(full_state_dict=True, cpu_offload=True)


def shard(model: Any, processes: int) -> None:
    """Moves it from main memory to the device a layer at a time, so the whole never has to fit there.

    Only the language model's layers are gathered apart: not every pass of every process has an image.
    """
    mesh = init_device_mesh(device().type, (processes,))
    for layer in getattr(model.get_decoder(), "layers", []):
        fully_shard(layer, mesh=mesh)
    fully_shard(model, mesh=mesh)


def release(model: Any) -> None:
    """After a pass without a backward one, the outermost weights are still gathered."""
    for module in model.modules():
        if isinstance(module, FSDPModule):
            module.reshard()


def whole_state(model: Any, optimizer: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Every process must call this. Only the leader gets anything."""
    return states.get_state_dict(model, optimizer, options=_WHOLE)


def load_weights(model: Any, weights: dict[str, Any]) -> None:
    states.set_model_state_dict(model, weights, options=_WHOLE)


def load_moments(model: Any, optimizer: Any, moments: dict[str, Any]) -> None:
    states.set_optimizer_state_dict(model, optimizer, moments, options=_WHOLE)
