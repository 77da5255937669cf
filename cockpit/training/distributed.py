"""Rank 0 alone reads data, calls rewards and writes the run. The other ranks do what it calls on all."""

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from accelerate.utils import check_cuda_p2p_ib_support

Value = TypeVar("Value")
Method = TypeVar("Method", bound=Callable[..., Any])

PATIENCE = timedelta(days=1)
_receivers: list[object] = []


def init(store: Path) -> None:
    """Join the ranks through a file, since a TCP store would listen on every interface."""
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        if not check_cuda_p2p_ib_support():  # consumer cards, as `accelerate launch` does
            os.environ.update(NCCL_P2P_DISABLE="1", NCCL_IB_DISABLE="1")
    # Objects travel by gloo, so a rank that waits hours for an environment holds no GPU kernel.
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo",
        f"file://{store}",
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
        timeout=PATIENCE,
    )


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def ranks_here() -> int:
    """Return the number of ranks on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def share_of(items: Sequence[Value], index: int) -> Sequence[Value]:
    """Return the items that a rank computes. Neighbours stay together, as they may share a prefix."""
    return items[len(items) * index // world_size() : len(items) * (index + 1) // world_size()]


def all_gather(value: Value) -> list[Value]:
    values = [value] * world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def from_rank_0(value: Any) -> Any:
    """Return rank 0's value on every rank. Until it comes, the others join in what rank 0 calls on all."""
    return _broadcast((None, value))[1] if rank() == 0 else receive()


def receive() -> Any:
    """On any other rank, return the next value that rank 0 sends."""
    while True:
        name, value = _broadcast(None)
        if name is None:
            return value
        next(getattr(receiver, name) for receiver in _receivers if hasattr(receiver, name))(*value)


def on_all_ranks(method: Method) -> Method:
    """When rank 0 calls this method, the others call it too, on what they have given to `serve`."""

    @wraps(method)
    def call(self: object, *arguments: Any) -> Any:
        if rank() == 0:
            _broadcast((method.__name__, arguments))
        return method(self, *arguments)

    return cast(Method, call)


def serve(*receivers: object) -> None:
    """Join in the calls of rank 0 on these receivers, until it calls `dismiss_workers`."""
    _receivers.extend(receivers)
    receive()


def dismiss_workers() -> None:
    from_rank_0(None)


def _broadcast(message: Any) -> Any:
    box = [message]
    if world_size() > 1:
        dist.broadcast_object_list(box, src=0)
    return box[0]
