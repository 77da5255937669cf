"""An adapter on the output layer, for TRL's losses. They read that layer's weight, and never call it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from peft.tuners.lora import LoraLayer

from cockpit.models.loading import without_adapter


class _AdaptedHead(torch.nn.Module):
    def __init__(self, head: Any) -> None:
        super().__init__()
        self._head = head
        self.bias = head.bias

    @property
    def weight(self) -> torch.Tensor:
        head = self._head
        if head.disable_adapters:
            return head.weight
        return (head.weight + head.get_delta_weight(head.active_adapters[0])).to(head.weight.dtype)


@contextmanager
def head_with_its_adapter(model: Any) -> Iterator[None]:
    """Meanwhile the model names an output layer whose weight includes the adapter, and has its gradient."""
    model = without_adapter(model)
    if not isinstance(head := model.get_output_embeddings(), LoraLayer):
        yield
        return
    model.get_output_embeddings = lambda: _AdaptedHead(head)
    try:
        yield
    finally:
        del model.get_output_embeddings
