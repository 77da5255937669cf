"""Sequences packed into one, with each shared prefix once."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


class Branch(NamedTuple):
    path: Indices
    """The places of a sequence's keys, from its first token."""
    start: int
    """The position from which its tokens are its own."""


class Tree(NamedTuple):
    nodes: Indices
    """The node of each token of each row, padded with zeros."""
    tokens: Indices
    positions: Indices
    branches: list[Branch]
    """A row that only goes on where the last one ended lengthens that one's branch."""


def depth_first_tree(rows: Sequence[list[int]]) -> Tree:
    nodes = np.zeros((len(rows), max(map(len, rows))), np.int64)
    tokens, positions = np.zeros((2, sum(map(len, rows))), np.int64)
    size, previous, branches = 0, -1, list[Branch]()
    for index in sorted(range(len(rows)), key=rows.__getitem__):
        row = rows[index]
        shared = shared_length(rows[previous], row) if branches else 0
        new = np.arange(size, size + len(row) - shared)
        nodes[index, : len(row)] = np.append(nodes[previous, :shared], new)
        tokens[new], positions[new] = row[shared:], np.arange(shared, len(row))
        start = branches.pop().start if branches and shared == len(rows[previous]) else shared
        branches.append(Branch(nodes[index, : len(row)], start))
        size, previous = size + len(new), index
    return Tree(nodes, tokens[:size], positions[:size], branches)


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """Both must be of one type. Comparing slices is many times faster than a loop over a long episode."""
    ends = range(1, min(len(first), len(second)) + 1)
    return bisect_left(ends, True, key=lambda end: first[:end] != second[:end])


def tree_size(sequences: Iterable[list[int]]) -> int:
    ordered = sorted(sequences)
    return sum(len(b) - shared_length(a, b) for a, b in zip([[], *ordered], ordered, strict=False))


def cheapest_cuts(order: list[int], costs: Callable[[int], NDArray[Any]]) -> list[list[int]]:
    """Cut a list into runs at the least cost. `costs(last)` has that of the run from each place to `last`."""
    least, firsts = np.zeros(len(order) + 1), []
    for last in range(len(order)):
        totals = least[: last + 1] + costs(last)
        firsts.append(int(totals.argmin()))
        least[last + 1] = totals[firsts[-1]]
    runs, end = list[list[int]](), len(order)
    while end:
        runs.append(order[firsts[end - 1] : end])
        end = firsts[end - 1]
    return runs[::-1]
