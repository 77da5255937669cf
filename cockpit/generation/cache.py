"""The tensors of a running batch's key-value cache. A new token is written in place."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, DynamicLayer

from cockpit.models.attention import computed_in
from cockpit.models.precision import to_device

_STATES = ("conv_states", "recurrent_states")

Read = Callable[[Tensor], Tensor]
"""It takes a layer's whole buffer, and returns the keys or values that the layer is to attend to."""


class PagedCache:
    """Each attention layer has a buffer of keys and one of values, with a slot for each token of each page.

    A hybrid model's other layers have a state for each row.
    """

    def __init__(self, layers: int, page_size: int, most_tokens: int) -> None:
        self.page_size = page_size
        self.buffers: dict[int, list[Tensor]] = {}
        self._layers = layers
        self._most_pages = most_tokens // page_size
        self.pages = 0
        self._recurrent: dict[int, Any] = {}

    def make_room(self, pages: int, rows: int) -> None:
        if pages > self.pages:
            self.pages = max(pages, min(2 * self.pages, self._most_pages))
            for pair in self.buffers.values():
                for side, old in enumerate(pair):
                    pair[side] = self._new_buffer(old, old.dtype)
                    pair[side][: len(old)] = old
                torch.cuda.empty_cache()  # The old buffers are too small for any of the new ones.
        for index, layer in self._recurrent.items():
            self._recurrent[index] = _with_states(layer, lambda state: _with_rows(state, rows))

    def write(self, index: int, slots: Tensor, keys: Tensor, values: Tensor) -> list[Tensor]:
        """Write a layer's new keys and values, which have heads before tokens, and return its buffers."""
        parts = [_by_token(part) for part in (keys, values)]
        if index not in self.buffers:  # Autocast would convert full tuning's fp32 keys for each token.
            self.buffers[index] = [self._new_buffer(part, computed_in(values)) for part in parts]
        for buffer, part in zip(self.buffers[index], parts, strict=True):
            buffer.index_copy_(0, slots, part.to(buffer.dtype))
        return self.buffers[index]

    def fill(self, row: int, slots: Tensor, filled: Any) -> None:
        """Take over transformers' own cache of one sequence."""
        for index, layer in enumerate(filled.layers):
            if not hasattr(layer, _STATES[0]):
                self.write(index, slots, layer.keys, layer.values)
                continue
            own = self._recurrent.get(index) or _with_states(layer, lambda state: state[:0].clone())
            self._recurrent[index] = own = _with_states(own, lambda state: _with_rows(state, row + 1))
            for states, state in zip(_states(own), _states(layer), strict=True):
                states[row] = state[0]

    def copy_slots(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        _copy([buffer for pair in self.buffers.values() for buffer in pair], sources, targets)

    def copy_states(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        _copy([states for layer in self._recurrent.values() for states in _states(layer)], sources, targets)

    def for_pass(self, slots: Tensor, read: Read) -> Any:
        """Return the cache that the model takes, in a pass whose tokens go into these slots."""
        layers = [
            _with_states(self._recurrent[index], lambda state: state[: slots.size(0)])
            if index in self._recurrent
            else _PagedLayer(self, index, slots, read)
            for index in range(self._layers)
        ]
        return Cache(layers=layers)

    def _new_buffer(self, like: Tensor, dtype: torch.dtype) -> Tensor:
        # A mask would not hide a NaN in a slot that was never written.
        buffer = like.new_zeros(self.pages * self.page_size, *like.shape[1:], dtype=dtype)
        torch._dynamo.maybe_mark_dynamic(buffer, 0)
        return buffer


class _PagedLayer(DynamicLayer):
    def __init__(self, cache: PagedCache, index: int, slots: Tensor, read: Read) -> None:
        super().__init__()
        self._cache = cache
        self._index = index
        self._slots = slots
        self._read = read

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        keys, values = self._cache.write(self._index, self._slots, keys, values)
        return self._read(keys), self._read(values)


def _by_token(part: Tensor) -> Tensor:
    """A pass has one token in each row, or one row."""
    return part.squeeze(2) if part.size(2) == 1 else part[0].transpose(0, 1)


def _copy(tensors: list[Tensor], sources: Sequence[int], targets: Sequence[int]) -> None:
    if tensors and sources:
        source, target = (to_device(indices, tensors[0].device) for indices in (sources, targets))
        for tensor in tensors:
            tensor.index_copy_(0, target, tensor.index_select(0, source))


def _with_rows(states: Tensor, rows: int) -> Tensor:
    missing = rows - len(states)
    return torch.cat([states, states.new_zeros(missing, *states.shape[1:])]) if missing > 0 else states


def _states(layer: Any) -> Iterator[Tensor]:
    return (state for name in _STATES for state in getattr(layer, name).values() if state is not None)


def _with_states(layer: Any, change: Any) -> Any:
    changed = copy(layer)
    for name in _STATES:
        states = getattr(layer, name).items()
        setattr(changed, name, {key: None if state is None else change(state) for key, state in states})
    return changed
