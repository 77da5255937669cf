"""FSDP2: each rank keeps a slice of every weight, gradient and optimizer moment."""

from typing import Any

import torch
from torch.distributed.checkpoint import state_dict as states
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard, register_fsdp_forward_method
from torch.distributed.tensor import DTensor, distribute_tensor

from cockpit.models.precision import DTYPES, device
from cockpit.training import distributed

_FROM_RANK_0 = states.StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)


def shard(model: Any, precision: str) -> None:
    """Rank 0 has the model in main memory, and the others on the meta device. No GPU ever holds it whole.

    Only the language model's layers are gathered apart, since not every rank's rows have an image.
    """
    weights = model.state_dict() if distributed.rank() == 0 else {}
    buffers = distributed.from_rank_0(dict(model.named_buffers()))  # Some are in no state dict.
    mesh = init_device_mesh(device().type, (distributed.world_size(),))
    policy = MixedPrecisionPolicy(DTYPES[precision], reduce_dtype=torch.float32, cast_forward_inputs=False)
    layers = (module for module in model.get_decoder().children() if isinstance(module, torch.nn.ModuleList))
    for layer in max(layers, key=len, default=[]):
        fully_shard(layer, mesh=mesh, mp_policy=policy)
    fully_shard(model, mesh=mesh, mp_policy=policy)
    register_fsdp_forward_method(model, "generate")
    if distributed.rank():
        model.to_empty(device=device())
    for name, buffer in model.named_buffers():
        buffer.copy_(buffers[name])
    load_weights(model, weights)
    model.register_load_state_dict_pre_hook(_slice_whole_tensors)


def reshard(model: Any) -> None:
    """After a pass without a backward one, the outermost weights are still gathered."""
    for module in model.modules():
        if isinstance(module, FSDPModule):
            module.reshard()


def is_sharded(model: Any) -> bool:
    return isinstance(model, FSDPModule)


def whole(tensor: torch.Tensor) -> torch.Tensor:
    """Gather a tensor if it is sharded, in which case every rank must call this."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def own_slice(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def adapter_state(model: Any, with_embeddings: bool) -> dict[str, Any] | None:
    """Gather what PEFT saves of a sharded model, on every rank. It can read any other model itself."""
    if not is_sharded(model):
        return None
    reshard(model)
    layers = (model.get_input_embeddings(), model.get_output_embeddings()) if with_embeddings else ()
    embeddings = {parameter for layer in layers for parameter in layer.parameters()}
    return {
        name: whole(parameter.detach()).cpu()
        for name, parameter in model.named_parameters(remove_duplicate=False)
        if parameter.requires_grad or parameter in embeddings
    }


def load_weights(model: Any, weights: dict[str, Any]) -> None:
    states.set_model_state_dict(model, weights, options=_FROM_RANK_0)


def load_optimizer(model: Any, optimizer: Any, state: dict[str, Any]) -> None:
    states.set_optimizer_state_dict(model, optimizer, state, options=_FROM_RANK_0)


def _slice_whole_tensors(model: Any, weights: dict[str, Any], *_: Any) -> None:
    """Give each rank its slice of the whole tensors that PEFT reads from an adapter's file."""
    for name, own in model.state_dict().items():
        if isinstance(own, DTensor) and name in weights and not isinstance(weights[name], DTensor):
            weights[name] = distribute_tensor(
                weights[name], own.device_mesh, own.placements, src_data_rank=None
            )
