"""Continuous batching: requests join between tokens, and a finished one gives up its row at once."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import DynamicCache

from cockpit.generation.cache import RowCache
from cockpit.generation.compiled import CompiledStep
from cockpit.generation.sampling import RunningRequest, draw_tokens, to_device
from cockpit.models.prefix_sharing import attention_masks, tree_inputs, why_not_shared
from cockpit.models.prefix_tree import depth_first_tree, shared_length

HYBRID_ARCHITECTURES = ("qwen3_5_text", "qwen3_5_moe_text", "qwen3_next", "lfm2")
_TOKENS_PER_TREE = 2048
_PREFILL_CHUNK = {"cpu": 512, "cuda": 2048}


def is_hybrid(config: Any) -> bool:
    return config.get_text_config().model_type in HYBRID_ARCHITECTURES


def can_batch_continuously(config: Any, longest: int) -> bool:
    return is_hybrid(config) or why_not_shared(config, longest) is None


@dataclass
class _Row:
    """A row of the batch, which requests share for as long as their tokens are the same."""

    tokens: list[int]
    """All tokens but the last are in the cache."""
    requests: list[RunningRequest]


class ContinuousBatch:
    def __init__(self, model: Any, cache_tokens: int, compiled: CompiledStep | None = None) -> None:
        self.model = model
        self._cache_tokens = cache_tokens
        self._compiled = compiled
        self._is_hybrid = is_hybrid(model.config)
        self._rows: list[_Row] = []
        self._cache: Any = None

    @property
    def requests(self) -> list[RunningRequest]:
        return [running for row in self._rows for running in row.requests]

    def shape(self, rows: int, length: int) -> tuple[int, int]:
        """Return the shape rounded up, so that it seldom changes. Each compiled shape is a CUDA graph."""
        if self._compiled:
            return max(2 ** (rows - 1).bit_length(), 2), _round_up(length, max(_quarter_of(length), 256))
        return rows, _round_up(length, 32)

    def join(self, requests: Sequence[RunningRequest], in_small_pieces: bool) -> Iterator[None]:
        """Read the prompts, and yield between pieces of that work. The batch may decode meanwhile."""
        by_prompt = defaultdict[tuple[int, ...], list[RunningRequest]](list)
        for running in requests:
            by_prompt[tuple(running.request.prompt)].append(running)
        new = [_Row(list(prompt), by_prompt[prompt]) for prompt in sorted(by_prompt)]
        waiting, longest = len(new), max(len(row.tokens) for row in new)
        pieces = ([row] for row in new) if self._is_hybrid else _trees_of(new)
        for rows in pieces:
            if waiting < len(new):
                yield
            if self._is_hybrid:
                filled, paths = self._read_alone(rows[0])
            else:
                filled, paths = yield from self._read_as_tree(rows, in_small_pieces)
            self._cache = self._cache or RowCache(filled, self._cache_tokens, bool(self._compiled))
            self._resize(len(self._rows) + waiting, max([longest, *(len(row.tokens) for row in self._rows)]))
            waiting -= len(rows)
            for row, path in zip(rows, paths, strict=True):
                self._cache.write(len(self._rows), filled, path[: len(row.tokens) - 1])
                self._rows.append(row)

    def decode(self) -> None:
        """Draw one more token for every request."""
        rows, width = self._resize(len(self._rows), max(len(row.tokens) for row in self._rows))
        last = [(row.tokens[-1], len(row.tokens) - 1) for row in self._rows]
        padding = [(0, 0)] * (rows - len(last))
        tokens, positions = to_device([*zip(*last, *padding, strict=True)], self._device)
        distances = (positions[:, None] - torch.arange(width, device=self._device))[:, None, None]
        masks = attention_masks(self.model, distances >= 0, lambda window: distances < window)
        if self._is_hybrid:
            masks = {"full_attention": masks, "linear_attention": None, "conv": None}
        inputs = self.model, self._cache, tokens.clone(), positions.clone(), masks
        logits = self._compiled(decode_step, *inputs) if self._compiled else decode_step(*inputs)
        readers = [(index, running) for index, row in enumerate(self._rows) for running in row.requests]
        draw_tokens(logits[: len(self._rows)], readers)
        self._regroup()

    def clear(self) -> None:
        self._rows = []
        if not self._compiled:
            self._cache = None

    @property
    def _device(self) -> torch.device:
        return self.model.device

    def _resize(self, rows: int, length: int) -> tuple[int, int]:
        rows, width = self.shape(rows, length)
        self._cache.resize(rows, width, kept=len(self._rows))
        return rows, width

    def _regroup(self) -> None:
        """Drop ended requests and part those that drew different tokens, moving as few rows as possible."""
        branches: list[tuple[int, _Row]] = []
        for index, row in enumerate(self._rows):
            by_token = defaultdict[int, list[RunningRequest]](list)
            for running in row.requests:
                if not running.has_ended:
                    by_token[running.completion.ids[-1]].append(running)
            branches += [(index, _Row([*row.tokens, token], some)) for token, some in by_token.items()]
        placed: dict[int, _Row] = {}
        moving = []
        for source, row in branches:
            if source < len(branches) and source not in placed:
                placed[source] = row
            else:
                moving.append((source, row))
        if moving:
            targets = [index for index in range(len(branches)) if index not in placed]
            self._resize(max(len(branches), len(self._rows)), self._cache.width)
            self._cache.copy_rows([source for source, _ in moving], targets)
            placed |= zip(targets, (row for _, row in moving), strict=True)
        self._rows = [placed[index] for index in range(len(placed))]

    def _read_as_tree(
        self, rows: list[_Row], in_small_pieces: bool
    ) -> Generator[None, None, tuple[Any, torch.Tensor]]:
        """Return a cache that computes each shared prefix once, and each prompt's places in it."""
        prompts = [row.tokens[:-1] for row in rows]
        paths, tokens, positions, ends = (to_device(a, self._device) for a in depth_first_tree(prompts))
        # The tree begins with what all its prompts share, which a running row may hold already.
        common = prompts[0][: shared_length(min(prompts), max(prompts))]
        known, donor = max(
            ((shared_length(common, row.tokens[:-1]), index) for index, row in enumerate(self._rows)),
            default=(0, 0),
        )
        filled = self._cache.read(donor, known) if known else DynamicCache()
        order, chunk = torch.arange(len(tokens), device=self._device), _PREFILL_CHUNK[self._device.type]
        end = known
        while (start := end) < len(tokens):
            if start > known:
                yield
            # A token takes longer the more come before it, so pieces of equal time grow smaller.
            small_piece = max(chunk * _TOKENS_PER_TREE // (start + 2 * _TOKENS_PER_TREE), 32)
            end += small_piece if in_small_pieces else chunk
            own = order[start:end, None]
            sees = (own >= order[:end]) & (own < ends[:end])
            inputs = tree_inputs(self.model, tokens[start:end], positions[:end], sees)
            self.model(**inputs, past_key_values=filled, use_cache=True, logits_to_keep=1)
        return filled, paths

    def _read_alone(self, row: _Row) -> tuple[Any, torch.Tensor]:
        """Read one prompt by itself, since a recurrent layer takes no mask that could keep prompts apart."""
        tokens = to_device([row.tokens[:-1]], self._device)
        positions = torch.arange(tokens.size(1), device=self._device)[None]
        output = self.model(input_ids=tokens, position_ids=positions, use_cache=True, logits_to_keep=1)
        return output.past_key_values, positions


def decode_step(
    model: Any, cache: RowCache, tokens: torch.Tensor, positions: torch.Tensor, masks: Any
) -> torch.Tensor:
    """Return the logits after each row's last token."""
    width = (masks["full_attention"] if isinstance(masks, dict) else masks).size(-1)
    return model(
        input_ids=tokens[:, None],
        position_ids=positions[:, None],
        attention_mask=masks,
        past_key_values=cache.for_decoding(positions, width),
        use_cache=True,
    ).logits[:, -1]


def _trees_of(rows: list[_Row]) -> Iterator[list[_Row]]:
    """Split sorted rows into small trees, since attention grows with the square of a tree's size."""
    tree, size = rows[:1], 0
    for row in rows[1:]:
        size += len(row.tokens) - shared_length(tree[-1].tokens, row.tokens)
        if size > _TOKENS_PER_TREE:
            yield tree
            tree, size = [], 0
        tree.append(row)
    yield tree


def _quarter_of(length: int) -> int:
    """Return a quarter of the next power of two."""
    return 2 ** (length - 1).bit_length() // 4


def _round_up(number: int, multiple: int) -> int:
    return number + -number % multiple
