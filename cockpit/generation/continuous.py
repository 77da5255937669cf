"""Continuous batching: requests join between tokens, and a finished one gives up its row at once."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from cockpit.config.memory import PAGE_TOKENS
from cockpit.generation.cache import PagedCache
from cockpit.generation.compiled import CompiledStep
from cockpit.generation.decoding import can_read_in_place, decode_step, is_hybrid
from cockpit.generation.graphs import StepGraphs
from cockpit.generation.pages import CachePage, PageTree
from cockpit.generation.prefill import Prefill
from cockpit.generation.sampling import RunningRequest, draw_tokens
from cockpit.models.precision import to_device
from cockpit.models.prefix_sharing import why_not_shared

_TOKENS_AHEAD = 256
"""A request joins only if every request could then write this many more tokens, or all that it may."""
_GATHERED_CACHES = 2
"""Where a layer gathers its rows' pages, they may be this many times its own cache."""


def can_batch_continuously(config: Any, longest: int) -> bool:
    return is_hybrid(config) or why_not_shared(config, longest) is None


@dataclass
class _Row:
    """A row of the batch, which requests share for as long as their tokens are the same."""

    tokens: list[int]
    requests: list[RunningRequest]
    pages: list[CachePage]
    cached: int
    """Once the row runs, all its tokens but the last are in the cache."""


class ContinuousBatch:
    """Requests get pages as they need them. When none is left, the newest waits and is later read again."""

    def __init__(
        self, model: Any, most_requests: int, cache_tokens: int, compiles_after: int | None, records: bool
    ) -> None:
        self.model = model
        self._most_requests = most_requests
        self._cache_tokens = cache_tokens
        self._compiled = None if compiles_after is None else CompiledStep(decode_step, compiles_after)
        self._graphs = StepGraphs() if records else None
        self._recorded_pages = 0
        self._reads_in_place: bool | None = None
        self._cache = self._new_cache()
        self._pages = PageTree(self._cache.page_size, cache_tokens)
        self._rows: list[_Row] = []
        self._reading: _Row | None = None
        """A row whose prompt did not fit into the last pass."""

    @property
    def requests(self) -> list[RunningRequest]:
        return [running for row in self._rows for running in row.requests]

    @property
    def is_reading(self) -> bool:
        return self._reading is not None

    def admit(
        self, waiting: list[RunningRequest], may_join: Callable[[RunningRequest], bool], in_small_pieces: bool
    ) -> bool:
        """Read one pass of prompts from the front of `waiting`, and return whether there is more to read."""
        prefill, donors = Prefill(self.model, self._cache), list[CachePage]()
        promised = sum(
            map(self._pages_ahead, self.requests + (self._reading.requests if self._reading else []))
        )
        if self._reading:
            self._read(self._reading, prefill, in_small_pieces)
        while waiting and may_join(running := waiting[0]) and not (self._reading or prefill.is_full):
            promised += self._pages_ahead(running)
            if not self._join(running, promised, prefill, donors, in_small_pieces):
                break
            del waiting[0]
            if in_small_pieces and is_hybrid(self.model.config):  # Its prompt has had a pass of its own.
                break
        self._cache.make_room(self._pages.count, len(self._rows))
        prefill.run()
        self._pages.leave(donors)
        return self.is_reading or (prefill.is_full and bool(waiting))

    def decode(self) -> list[RunningRequest]:
        """Draw one more token for every request, and return those that had to leave for want of room."""
        evicted = self._give_pages()
        rows, width = self._shape(len(self._rows), max(len(row.pages) for row in self._rows))
        self._cache.make_room(self._pages.count, rows)
        last, table = np.zeros((2, rows), np.int64), np.zeros((rows, width), np.int64)
        for index, row in enumerate(self._rows):
            last[:, index] = row.tokens[-1], row.cached
            table[index, : len(row.pages)] = [page.number for page in row.pages]
            row.pages[-1].tokens.append(row.tokens[-1])
            row.cached += 1
        if self._reads_in_place is None:
            self._reads_in_place = can_read_in_place(self.model, self._cache)
        logits = self._step(*(to_device(values.copy(), self.model.device) for values in (*last, table)))
        readers = [(index, running) for index, row in enumerate(self._rows) for running in row.requests]
        draw_tokens(logits[: len(self._rows)], readers)
        return evicted + self._regroup()

    def clear(self) -> None:
        self._rows = []
        self._reading = None
        self._pages = PageTree(self._cache.page_size, self._cache_tokens)
        self._cache = self._new_cache()
        if self._graphs:
            self._graphs.forget()

    def _step(self, *tensors: torch.Tensor) -> torch.Tensor:
        fixed = self.model, self._cache, bool(self._reads_in_place)
        has_compiled = self._compiled and self._compiled.compile_if_due(*fixed, *tensors)
        step = partial(self._compiled or decode_step, *fixed)
        if not self._graphs:
            return step(*tensors)
        if has_compiled or self._recorded_pages != self._cache.pages:  # A cache that has grown has moved.
            self._graphs.forget()
            self._recorded_pages = self._cache.pages
        return self._graphs(step, *tensors)

    def _new_cache(self) -> PagedCache:
        layers = self.model.config.get_text_config().num_hidden_layers
        size = PAGE_TOKENS[self.model.device.type == "cuda"]
        return PagedCache(layers, size, self._cache_tokens)

    def _pages_ahead(self, running: RunningRequest) -> int:
        """One more page is for a row that parts from others, or that is near the end of its page."""
        return min(running.tokens_left, _TOKENS_AHEAD) // self._pages.page_size + 1

    def _join(
        self,
        running: RunningRequest,
        promised: int,
        prefill: Prefill,
        donors: list[CachePage],
        is_small: bool,
    ) -> bool:
        """Give a request its row, unless that would leave fewer pages than have been promised."""
        tokens, size = running.tokens, self._pages.page_size
        if twin := next((row for row in reversed(self._rows) if row.tokens == tokens), None):
            if has_room := self._has_room(len(tokens), promised):
                twin.requests.append(running)
            return has_room
        prompt = tokens[:-1]
        # A recurrent layer's state is only that of a whole sequence, so no beginning can be taken over.
        found, known = ([], 0) if is_hybrid(self.model.config) else self._pages.find(prompt)
        pages = found[: known // size]  # A page that matches only in part is a donor, and is not shared.
        new, revived = self._pages.pages_for(len(prompt)) - len(pages), sum(not page.users for page in found)
        if self._rows and not self._has_room(len(tokens), new + revived + promised):
            return False
        self._pages.use(found)
        for start in range(len(pages) * size, len(prompt), size):
            pages.append(self._pages.add(pages, prompt[start : start + size]))
        if known % size:
            donors.append(found[-1])
            prefill.borrow(pages[known // size], found[-1], known % size)
        self._read(_Row(tokens, [running], pages, known), prefill, is_small)
        return True

    def _has_room(self, length: int, pages: int) -> bool:
        requests = sum(len(row.requests) for row in self._rows) + 1
        gathered = requests * max(length, *(len(row.tokens) for row in self._rows))
        can_gather = self._reads_in_place or gathered <= _GATHERED_CACHES * self._cache_tokens
        return requests <= self._most_requests and pages <= self._pages.room and can_gather

    def _read(self, row: _Row, prefill: Prefill, is_small: bool) -> None:
        prompt = row.tokens[:-1]
        if is_hybrid(self.model.config):
            self._read_alone(prompt, prefill.slots(row.pages)[: len(prompt)])
            row.cached = len(prompt)
        row.cached = prefill.add(prompt, row.pages, row.cached, is_small)
        self._reading = row if row.cached < len(prompt) else None
        if not self._reading:
            self._rows.append(row)

    def _read_alone(self, prompt: list[int], slots: Any) -> None:
        """Read a prompt by itself, since a recurrent layer takes no mask that could keep prompts apart."""
        tokens, slots = (to_device(values, self.model.device) for values in ([prompt], slots))
        positions = torch.arange(len(prompt), device=tokens.device)[None]
        output = self.model(input_ids=tokens, position_ids=positions, use_cache=True, logits_to_keep=1)
        self._cache.make_room(self._pages.count, len(self._rows))
        self._cache.fill(len(self._rows), slots, output.past_key_values)

    def _give_pages(self) -> list[RunningRequest]:
        """Give a page to each row that has filled its last, and return the requests that made room."""
        evicted, size = list[RunningRequest](), self._pages.page_size
        while len(self._rows) > 1 and sum(row.cached % size == 0 for row in self._rows) > max(
            self._pages.room, 0
        ):
            self._pages.leave((row := self._rows.pop()).pages)
            evicted = row.requests + evicted
        for row in self._rows:
            if row.cached % size == 0:
                row.pages.append(self._pages.add(row.pages, []))
        return evicted

    def _shape(self, rows: int, pages: int) -> tuple[int, int]:
        """Return a shape that seldom changes, as each has its own graph. A size of 1 would compile anew."""
        if not (self._compiled or self._graphs):
            return rows, pages
        rows = max(min(_next_power_of_two(rows), _round_up(rows, 32)), 2)
        return rows, max(_round_up(pages, max(_next_power_of_two(pages) // 4, 1)), 2)

    def _regroup(self) -> list[RunningRequest]:
        """Drop ended requests and part those that drew different tokens. Return any that found no room."""
        branches, evicted, copies = list[tuple[int, _Row]](), list[RunningRequest](), list[tuple[int, int]]()
        for index, row in enumerate(self._rows):
            by_token = defaultdict[int, list[RunningRequest]](list)
            for running in row.requests:
                if not running.has_ended:
                    by_token[running.completion.ids[-1]].append(running)
            if not by_token:
                self._pages.leave(row.pages)
                continue
            (first, row.requests), *others = by_token.items()
            branches.append((index, row))
            for token, requests in others:
                if self._pages.room > 0:
                    branches.append(
                        (index, _Row([*row.tokens, token], requests, self._fork(row, copies), row.cached))
                    )
                else:
                    evicted += requests
            row.tokens.append(first)
        self._cache.make_room(self._pages.count, len(branches))
        self._cache.copy_slots([source for source, _ in copies], [target for _, target in copies])
        self._place(branches)
        return evicted

    def _fork(self, row: _Row, copies: list[tuple[int, int]]) -> list[CachePage]:
        """Return pages for another row with the same past. A page that is still being written is copied."""
        size = self._pages.page_size
        self._pages.use(pages := row.pages[: row.cached // size])
        if row.cached % size:
            last = row.pages[-1]
            pages.append(own := self._pages.add(pages, last.tokens.copy()))
            copies += [(last.number * size + n, own.number * size + n) for n in range(len(own.tokens))]
        return pages

    def _place(self, branches: list[tuple[int, _Row]]) -> None:
        """Make these the rows. Each comes with the place of its recurrent states, which follow it."""
        moves = [(source, target) for target, (source, _) in enumerate(branches) if source != target]
        self._cache.copy_states([source for source, _ in moves], [target for _, target in moves])
        self._rows = [row for _, row in branches]


def _next_power_of_two(number: int) -> int:
    return 2 ** (number - 1).bit_length()


def _round_up(number: int, multiple: int) -> int:
    return number + -number % multiple
