"""The key-value cache of a running batch. A new token is written in place."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, DynamicCache, DynamicLayer

from cockpit.generation.sampling import to_device

_STATES = ("conv_states", "recurrent_states")


class RowCache:
    """A cache with one buffer of tokens a layer, read as rows of `width`, so any shape has the same address.

    A hybrid model's other layers have a state for each row.
    """

    def __init__(self, example: Any, tokens: int, is_static: bool) -> None:
        """Take the layers from `example`, a filled cache. A static cache allocates all `tokens` at once."""
        self.width = 0
        self._tokens = tokens
        self._buffers: dict[int, list[Tensor]] = {}
        self._recurrent: dict[int, Any] = {}
        for index, layer in enumerate(example.layers):
            if hasattr(layer, _STATES[0]):
                self._recurrent[index] = _with_states(layer, lambda state: state[:0].clone())
            else:
                dtype = _computed_in(layer.values)
                size = tokens if is_static else 0
                shapes = ((size, part.size(1), part.size(3)) for part in (layer.keys, layer.values))
                buffers = (layer.values.new_zeros(shape, dtype=dtype) for shape in shapes)
                self._buffers[index] = list(map(_fixed, buffers))

    def resize(self, rows: int, width: int, kept: int) -> None:
        """Make room for `rows` of `width` tokens. The first `kept` rows keep what they hold."""
        columns = min(width, self.width)
        for pair in self._buffers.values():
            for side, old in enumerate(pair):
                if len(old) < rows * width:
                    size = max(rows * width, min(len(old) * 3 // 2, self._tokens))
                    pair[side] = _fixed(old.new_zeros(size, *old.shape[1:]))
                if kept and (pair[side] is not old or width != self.width):
                    held = _as_rows(old, kept, self.width)[:, :columns]
                    _as_rows(pair[side], kept, width)[:, :columns] = held.clone()
        self.width = width
        for index, layer in self._recurrent.items():
            self._recurrent[index] = _with_states(layer, lambda state: _with_rows(state, rows))

    def write(self, row: int, filled: Any, tokens: Tensor) -> None:
        """Fill a row from the cache of one sequence, in which `tokens` are the row's places."""
        for index, pair in self._buffers.items():
            layer = filled.layers[index]
            for buffer, part in zip(pair, (layer.keys, layer.values), strict=True):
                buffer.narrow(0, row * self.width, len(tokens)).copy_(part[0, :, tokens].transpose(0, 1))
        for index, layer in self._recurrent.items():
            for states, state in zip(_states(layer), _states(filled.layers[index]), strict=True):
                states[row] = state[0]

    def read(self, row: int, length: int) -> Any:
        """Return the beginning of a row, as a cache of one sequence."""
        filled = DynamicCache()
        for index, pair in self._buffers.items():
            keys, values = (buffer.narrow(0, row * self.width, length).transpose(0, 1) for buffer in pair)
            filled.update(keys[None], values[None], index)
        return filled

    def copy_rows(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        rows = max(*sources, *targets) + 1
        tensors = [_as_rows(buffer, rows, self.width) for pair in self._buffers.values() for buffer in pair]
        tensors += [states for layer in self._recurrent.values() for states in _states(layer)]
        source, target = (to_device(indices, tensors[0].device) for indices in (sources, targets))
        for tensor in tensors:
            tensor.index_copy_(0, target, tensor.index_select(0, source))

    def for_decoding(self, positions: Tensor, width: int) -> Any:
        """Return the cache for the model. `width` comes from an input's shape, which a compiler can vary."""
        rows = positions.size(0)
        places = torch.arange(rows, device=positions.device) * width + positions
        layers = [
            _DecodingLayer(self._buffers[index], places, width)
            if index in self._buffers
            else _with_states(self._recurrent[index], lambda state: state[:rows])
            for index in range(len(self._buffers) + len(self._recurrent))
        ]
        return Cache(layers=layers)


class _DecodingLayer(DynamicLayer):
    def __init__(self, buffers: list[Tensor], places: Tensor, width: int) -> None:
        super().__init__()
        self._buffers = buffers
        self._places = places
        self._width = width

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        return self._append(self._buffers[0], keys), self._append(self._buffers[1], values)

    def _append(self, buffer: Tensor, new: Tensor) -> Tensor:
        buffer.index_copy_(0, self._places, new[:, :, 0].to(buffer.dtype))
        return _as_rows(buffer, new.size(0), self._width).transpose(1, 2)


def _as_rows(buffer: Tensor, rows: int, width: int) -> Tensor:
    return buffer.narrow(0, 0, rows * width).view(rows, width, buffer.size(1), buffer.size(2))


def _computed_in(tensor: Tensor) -> torch.dtype:
    """Return the dtype to cache in. Autocast would convert full tuning's fp32 keys for each token."""
    kind = tensor.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else tensor.dtype


def _fixed(buffer: Tensor) -> Tensor:
    torch._dynamo.mark_static_address(buffer)  # A CUDA graph could not write to it otherwise.
    return buffer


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
