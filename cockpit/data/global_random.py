"""A state of the global random generators that belongs to one episode."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


class GlobalRandom:
    """Python's, NumPy's and, once it is loaded, torch's on the CPU."""

    def __init__(self, seed: int) -> None:
        self._seed = seed % 2**32
        self._states: list[Any] = []

    @contextmanager
    def in_use(self) -> Iterator[None]:
        generators: list[Any] = [
            (random.seed, random.getstate, random.setstate),
            (np.random.seed, np.random.get_state, np.random.set_state),
        ]
        if torch := sys.modules.get("torch"):
            generators.append((torch.default_generator.manual_seed, torch.get_rng_state, torch.set_rng_state))
        outside = [get() for _, get, _ in generators]
        for index, (seed, _, put) in enumerate(generators):
            put(self._states[index]) if index < len(self._states) else seed(self._seed)
        try:
            yield
        finally:
            self._states = [get() for _, get, _ in generators]
            for (_, _, put), state in zip(generators, outside, strict=True):
                put(state)
