"""Attention over sequences that share their beginnings, with the work of no pair of tokens done twice.

Each branch attends to its own path as an ordinary causal sequence whose first queries are left out. So a GPU
needs no mask, and runs flash attention. Branches of like shape are padded into one call.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import embedding, pad, scaled_dot_product_attention

from cockpit.models.attention import (
    EAGER,
    causal_mask,
    computed_in,
    eager_attention,
    has_flash_attention,
    window_of,
)
from cockpit.models.precision import to_device
from cockpit.models.prefix_tree import Branch, cheapest_cuts

_PAIRS_IN_A_CALL = {"cpu": 2**13, "cuda": 2**20}
"""Making a call costs as much as the attention of this many pairs of tokens."""
_PAIRS_IN_A_QUERY, _PAIRS_IN_A_KEY = 128, 32
"""These are the costs of gathering one."""
_MASKED_QUERIES, _UNMASKED_QUERIES = 512, 8192
"""The most queries in one call. Under a mask a kernel skips nothing, so it gets a narrow strip."""
_SINK_COLUMNS = 8
"""A sink needs one more column in each head, and the kernels want a multiple of eight."""


@dataclass
class _Bucket:
    """Branches that are attended together. Each has a row of indices, padded on the right."""

    start: int
    """The position of the first query."""
    queries: Tensor
    keys: Tensor


class _Strip(NamedTuple):
    """The positions of some queries, and of the first key that any of them sees."""

    first_key: int
    start: int
    end: int


class BranchAttention:
    """An `Attend` for one pass, whose queries are the branches' own tokens in the order of the branches."""

    def __init__(self, branches: Sequence[Branch], device: torch.device) -> None:
        firsts = np.cumsum([0, *(len(branch.path) - branch.start for branch in branches)])
        outputs, done = np.zeros(firsts[-1], np.int64), 0
        self._buckets: list[_Bucket] = []
        for members in _alike(branches, _PAIRS_IN_A_CALL[device.type]):
            start, end = branches[members[0]].start, max(len(branches[index].path) for index in members)
            queries, keys = (np.zeros((len(members), size), np.int64) for size in (end - start, end))
            for row, index in enumerate(members):
                path, own_start = branches[index]
                own, columns = np.arange(*firsts[index : index + 2]), np.arange(own_start, len(path)) - start
                queries[row, columns], keys[row, : len(path)] = own, path
                outputs[own] = done + columns
                done += end - start
            self._buckets.append(_Bucket(start, to_device(queries, device), to_device(keys, device)))
        self._outputs = to_device(outputs, device)
        self._masks: dict[object, Tensor] = {}

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, module: Any, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        dtype, outputs = computed_in(value), []
        query, key, value = (part[0].transpose(0, 1).to(dtype).contiguous() for part in (query, key, value))
        for bucket in self._buckets:
            queries = _gathered(query, bucket.queries).transpose(1, 2)
            keys, values = (_gathered(part, bucket.keys).transpose(1, 2) for part in (key, value))
            strips = self._attend(module, bucket.start, queries, keys, values, options)
            outputs.append(_joined(list(strips), 1).flatten(0, 1))
        return _gathered(_joined(outputs, 0), self._outputs[None])

    def _attend(
        self, module: Any, start: int, query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any]
    ) -> Iterator[Tensor]:
        """Yield a bucket's output, one strip of queries at a time."""
        end, sinks = key.size(2), options.get("s_aux")
        window = min(window_of(module) or end, end)
        is_eager = sinks is None and module.config._attn_implementation == EAGER
        is_masked = is_eager or window < end or not (query.is_cuda or (start == 0 and sinks is None))
        size = _MASKED_QUERIES if is_masked else _UNMASKED_QUERIES if query.is_cuda else end
        scale = options.get("scaling") or query.size(3) ** -0.5
        for first, queries in zip(range(start, end, size), query.split(size, 2), strict=True):
            strip = _Strip(max(first - window + 1, 0), first, first + queries.size(2))
            keys, values = (part[:, :, strip.first_key : strip.end] for part in (key, value))
            mask = self._mask(strip, window, sinks is not None, query) if is_masked else None
            if is_eager:
                yield eager_attention(module, queries, keys, values, mask, **options)[0]
            elif sinks is None:
                yield _fused(queries, keys, values, mask, scale)
            else:
                widened = _with_sinks(queries, keys, values, sinks / scale)
                yield _fused(*widened, mask, scale)[..., :-_SINK_COLUMNS]

    def _mask(self, strip: _Strip, window: int, has_sink: bool, like: Tensor) -> Tensor:
        """Return a strip's mask. Strips and layers share it, as each would keep it for the backward pass."""
        keys, queries = strip.end - strip.first_key, strip.end - strip.start
        if (shape := (queries, keys, min(window, keys), has_sink)) not in self._masks:
            places = torch.arange(keys, device=like.device)
            distances = places[-queries:, None] - places
            mask = causal_mask(distances, window, like.dtype)
            self._masks[shape] = pad(mask, (int(has_sink), 0))[None, None]
        return self._masks[shape]


def _alike(branches: Sequence[Branch], cost_of_a_call: int) -> list[list[int]]:
    """Return the indices of the branches in each bucket, beginning with the one that starts first."""
    order = sorted(range(len(branches)), key=lambda index: (branches[index].start, len(branches[index].path)))
    starts, ends = np.array([(branches[index].start, len(branches[index].path)) for index in order]).T

    def costs(last: int) -> NDArray[Any]:
        start, end = starts[: last + 1], np.maximum.accumulate(ends[last::-1])[::-1]
        each = (end - start) * ((end + start) / 2 + _PAIRS_IN_A_QUERY) + end * _PAIRS_IN_A_KEY
        return cost_of_a_call + each * np.arange(last + 1, 0, -1)

    return cheapest_cuts(order, costs)


def _fused(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """Without a mask the queries are those of the last keys, and see all that come before them."""
    is_flash = mask is None and query.size(3) <= 256 and has_flash_attention(query)
    if query.is_cuda and not is_flash and (groups := query.size(1) // key.size(1)) > 1:
        key, value = (tensor.repeat_interleave(groups, 1) for tensor in (key, value))
    is_square = mask is None and query.size(2) == key.size(2)
    if mask is None and not is_square:
        mask = causal_lower_right(query.size(2), key.size(2))
    is_grouped = query.size(1) != key.size(1)
    output = scaled_dot_product_attention(
        query, key, value, mask, is_causal=is_square, scale=scale, enable_gqa=is_grouped
    )
    return output.transpose(1, 2)


def _with_sinks(query: Tensor, key: Tensor, value: Tensor, sinks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Turn gpt-oss's sinks into a first key without a value, whose score each query holds in a new column.

    Any kernel can then take them, where transformers would hold the score of every pair of tokens.
    """
    column = sinks.to(query.dtype)[:, None, None].expand(*query.shape[:3], 1)
    key, value = (pad(tensor, (0, _SINK_COLUMNS, 1, 0)) for tensor in (key, value))
    key[:, :, 0, query.size(3)] = 1
    return torch.cat([query, pad(column, (0, _SINK_COLUMNS - 1))], 3), key, value


def _gathered(tokens: Tensor, indices: Tensor) -> Tensor:
    """An embedding's backward pass is deterministic, where that of indexing is not."""
    return embedding(indices, tokens.flatten(1)).unflatten(2, tokens.shape[1:])


def _joined(parts: list[Tensor], dimension: int) -> Tensor:
    return torch.cat(parts, dimension) if len(parts) > 1 else parts[0]
