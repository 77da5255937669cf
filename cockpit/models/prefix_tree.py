"""Sequences packed into one, with each shared prefix once and a mask that keeps the branches apart."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

ROOT = -1


class PrefixTree:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.parents: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def append(self, parent: int, token: int) -> int:
        self.tokens.append(token)
        self.parents.append(parent)
        self.positions.append(0 if parent == ROOT else self.positions[parent] + 1)
        return len(self) - 1

    def insert(self, tokens: Iterable[int]) -> list[int]:
        """The node of each token, reusing those of sequences inserted before."""
        path = [ROOT]
        for token in tokens:
            if (path[-1], token) not in self._children:
                self._children[path[-1], token] = self.append(path[-1], token)
            path.append(self._children[path[-1], token])
        return path[1:]

    def ancestry(self) -> np.ndarray[Any, Any]:
        """Row i marks node i and the nodes before it in its sequence."""
        sees = np.eye(len(self), dtype=bool)
        for node, parent in enumerate(self.parents):
            if parent != ROOT:
                sees[node, : parent + 1] = sees[parent, : parent + 1]
        return sees


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def tree_size(sequences: Iterable[list[int]]) -> int:
    ordered = sorted(sequences)
    return sum(len(b) - shared_length(a, b) for a, b in zip([[], *ordered], ordered, strict=False))
