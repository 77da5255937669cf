"""Sequences packed into one, with each shared prefix once."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def depth_first_tree(rows: Sequence[list[int]]) -> tuple[Any, Any, Any, Any]:
    """Return each token's node, and each node's token, position and end, before which its descendants lie."""
    nodes = np.zeros((len(rows), max(map(len, rows))), np.int64)
    tokens, positions, ends = np.zeros((3, sum(map(len, rows))), np.int64)
    size, previous = 0, 0
    last: NDArray[np.int64] = np.zeros(0, np.int64)
    for index in sorted(range(len(rows)), key=rows.__getitem__):
        row = np.array(rows[index], np.int64)
        same = np.append(row[: len(last)] == last[: len(row)], False)
        shared = int(same.argmin())
        new = np.arange(size, size + len(row) - shared)
        nodes[index, : len(row)] = np.append(nodes[previous, :shared], new)
        tokens[new], positions[new] = row[shared:], np.arange(shared, len(row))
        size += len(new)
        previous, last = index, row
        ends[nodes[index, : len(row)]] = size
    return nodes, tokens[:size], positions[:size], ends[:size]


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def tree_size(sequences: Iterable[list[int]]) -> int:
    ordered = sorted(sequences)
    return sum(len(b) - shared_length(a, b) for a, b in zip([[], *ordered], ordered, strict=False))
