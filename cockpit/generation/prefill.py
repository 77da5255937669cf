"""One forward pass that reads pieces of several prompts into the cache."""

from typing import Any

import numpy as np

from cockpit.config.memory import KEYS_READ_AT_ONCE, TOKENS_READ_AT_ONCE
from cockpit.generation.cache import PagedCache
from cockpit.generation.pages import CachePage
from cockpit.models.attention import inputs_for
from cockpit.models.branches import BranchAttention
from cockpit.models.logprobs import last_place
from cockpit.models.precision import to_device
from cockpit.models.prefix_tree import Branch, Indices

_MOST_TOKENS = {"cpu": 512, "cuda": TOKENS_READ_AT_ONCE}
_KEYS_IN_A_SMALL_PIECE = 2048


class Prefill:
    """A prompt may go on from any other in the same pass, since each layer writes before it attends."""

    def __init__(self, model: Any, cache: PagedCache) -> None:
        self._model = model
        self._cache = cache
        self._tokens: list[int] = []
        self._branches: list[Branch] = []
        self._borrowed: dict[CachePage, Indices] = {}
        """The slots from which the first tokens of a page are read, until they have been copied."""

    @property
    def is_full(self) -> bool:
        keys = sum(len(branch.path) for branch in self._branches)
        return len(self._tokens) >= _MOST_TOKENS[self._model.device.type] or keys >= KEYS_READ_AT_ONCE

    def borrow(self, page: CachePage, donor: CachePage, count: int) -> None:
        """Let a page begin as another does. Only whole pages can be shared, so these tokens are copied."""
        self._borrowed[page] = self.slots([donor])[:count]

    def add(self, tokens: list[int], pages: list[CachePage], start: int, is_small: bool) -> int:
        """Take as many tokens from `start` as there is room for, and return where they end."""
        most = _MOST_TOKENS[self._model.device.type]
        if is_small:  # A token takes longer the more come before it, so pieces of equal time grow smaller.
            most = max(most * _KEYS_IN_A_SMALL_PIECE // (start + 2 * _KEYS_IN_A_SMALL_PIECE), 32)
        end = min(len(tokens), start + max(most - len(self._tokens), 0))
        if end > start:
            self._tokens += tokens[start:end]
            self._branches.append(Branch(self.slots(pages)[:end], start))
        return end

    def slots(self, pages: list[CachePage]) -> Indices:
        size = self._cache.page_size
        slots = np.array([page.number for page in pages], np.int64)[:, None] * size + np.arange(size)
        for own, page in zip(slots, pages, strict=True):
            if (borrowed := self._borrowed.get(page)) is not None:
                own[: len(borrowed)] = borrowed
        return slots.ravel()

    def run(self) -> None:
        if self._branches:
            self._forward()
        size, borrowed = self._cache.page_size, self._borrowed.items()
        targets = [page.number * size + place for page, slots in borrowed for place in range(len(slots))]
        self._cache.copy_slots([slot for _, slots in borrowed for slot in slots.tolist()], targets)

    def _forward(self) -> None:
        device = self._model.device
        seen = np.unique(np.concatenate([path for path, _ in self._branches]))
        attention = BranchAttention(
            [Branch(seen.searchsorted(b.path), b.start) for b in self._branches], device
        )
        written = np.concatenate([path[start:] for path, start in self._branches])
        positions = np.concatenate([np.arange(start, len(path)) for path, start in self._branches])
        read = to_device(seen, device)
        layers = self._cache.for_pass(
            to_device(written, device), lambda buffer: buffer.index_select(0, read).transpose(0, 1)[None]
        )
        self._model(
            input_ids=to_device([self._tokens], device),
            position_ids=to_device(positions[None], device),
            past_key_values=layers,
            use_cache=True,
            logits_to_keep=last_place(self._model, device),
            **inputs_for(attention, device),
        )
