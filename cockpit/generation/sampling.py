"""Sampling completions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from cockpit.errors import NotFinite
from cockpit.models.prefix_sharing import tree_inputs
from cockpit.models.prefix_tree import PrefixTree, tree_size

_LARGEST_TREE = 16_384
_PREFILL_CHUNK = 512


@dataclass(frozen=True)
class Ranks:
    """The processes that divide one batch. They keep in step, and sample what a single one would."""

    rank: int = 0
    size: int = 1
    all_gather: Callable[[int], list[int]] = lambda count: [count]
    share_weights: bool = False
    """Under FSDP, where every forward pass needs all of them."""

    def share_of(self, prompts: Sequence[list[int]]) -> Sequence[list[int]]:
        return prompts[len(prompts) * self.rank // self.size : len(prompts) * (self.rank + 1) // self.size]


ALONE = Ranks()


@dataclass(frozen=True)
class Sampling:
    max_new_tokens: int
    temperature: float
    """0 is greedy."""
    stop_ids: Sequence[int]
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    banned_ids: Sequence[int] = ()

    def choose(self, logits: torch.Tensor, first: int = 0, total: int | None = None) -> torch.Tensor:
        """A token for each row. The rows are those from `first` on, in a batch of `total`."""
        if not logits.amax(-1).isfinite().all():
            raise NotFinite(
                "The model's outputs are NaN.",
                "Use an earlier checkpoint, a lower learning rate, or bf16 or fp32 in place of fp16.",
            )
        if self.banned_ids:
            logits = logits.index_fill(1, torch.tensor(self.banned_ids, device=logits.device), -torch.inf)
        if self.temperature == 0:
            return logits.argmax(-1)
        logits = logits.float() / self.temperature
        if self.top_k:
            logits = TopKLogitsWarper(self.top_k)(None, logits)
        if self.top_p and self.top_p < 1:
            logits = TopPLogitsWarper(self.top_p)(None, logits)
        if self.min_p:
            logits = MinPLogitsWarper(self.min_p)(None, logits)
        # As torch.multinomial does, but with the noise of the whole batch.
        noise = logits.new_empty(total or len(logits), logits.size(1)).exponential_()
        return (logits.softmax(-1) / noise[first : first + len(logits)]).argmax(-1)


@torch.no_grad()
def generate(
    model: Any, prompts: Sequence[list[int]], sampling: Sampling, share: bool, ranks: Ranks = ALONE
) -> list[list[int]]:
    """A completion for each prompt in this rank's share, with its stop token unless it was clipped."""
    new_tokens = len(prompts) * sampling.max_new_tokens
    packed = tree_size(prompts) + new_tokens
    padded = len(prompts) * max(map(len, prompts)) + new_tokens
    if share and packed <= min(_LARGEST_TREE, 0.7 * padded):
        return _generate_packed(model, ranks.share_of(prompts), sampling, ranks)
    return generate_padded(model, prompts, sampling, ranks=ranks)


def generate_padded(
    model: Any,
    prompts: Sequence[list[int]],
    sampling: Sampling,
    watch: Callable[[list[int]], bool] | None = None,
    images: Mapping[str, torch.Tensor] | None = None,
    ranks: Ranks = ALONE,
) -> list[list[int]]:
    """`watch` sees the first completion after each token, and ends it by returning True.

    With `images`, the prompts are all the same.
    """
    first, total, prompts = len(prompts) * ranks.rank // ranks.size, len(prompts), ranks.share_of(prompts)

    def padded(rows: Sequence[list[int]]) -> torch.Tensor:
        return pad_sequence([torch.tensor(r) for r in rows], True, padding_side="left").to(model.device)

    def force_choice(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        chosen = sampling.choose(logits, first, total).masked_fill(has_ended, sampling.stop_ids[0])
        has_ended.logical_or_(torch.isin(chosen, stop_ids))
        return torch.full_like(logits, -torch.inf).scatter_(1, chosen[:, None], 0.0)

    def should_stop(so_far: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        is_dismissed = bool(watch and watch(so_far[0, ids.size(1) :].tolist()))
        stop = is_dismissed or not any(ranks.all_gather(int((~has_ended).sum())))
        return torch.full((len(so_far),), stop, device=so_far.device)

    ids, stop_ids = padded(prompts), torch.tensor(sampling.stop_ids, device=model.device)
    has_ended = torch.zeros(len(ids), dtype=torch.bool, device=model.device)
    output = model.generate(
        input_ids=ids,
        attention_mask=padded([[1] * len(prompt) for prompt in prompts]),
        max_new_tokens=sampling.max_new_tokens,
        eos_token_id=[-1],  # should_stop decides, for all ranks at once
        pad_token_id=sampling.stop_ids[0],
        do_sample=False,
        use_cache=True,
        disable_compile=True,
        synced_gpus=False,
        logits_processor=[force_choice],
        stopping_criteria=[should_stop],
        **{name: torch.cat([tensor.to(model.device)] * len(ids)) for name, tensor in (images or {}).items()},
    )
    completions = output[:, ids.size(1) :].tolist()
    ends = (next((i + 1 for i, t in enumerate(c) if t in sampling.stop_ids), len(c)) for c in completions)
    return [completion[:end] for completion, end in zip(completions, ends, strict=True)]


def _generate_packed(
    model: Any, prompts: Sequence[list[int]], sampling: Sampling, ranks: Ranks
) -> list[list[int]]:
    """All completions grow on one tree, so equal ones cost one and finished ones cost nothing."""
    tree, cache = PrefixTree(), DynamicCache()
    tips = {index: tree.insert(prompt)[-1] for index, prompt in enumerate(prompts)}
    ancestry = tree.ancestry()
    logits: dict[int, torch.Tensor] = {}

    def read(start: int, sees: np.ndarray[Any, Any]) -> None:
        end = start + len(sees)
        wanted = sorted({node for node in tips.values() if start <= node < end})
        keep = torch.tensor(wanted, dtype=torch.long, device=model.device) - start
        arrays = (tree.tokens[start:end], tree.positions[:end], sees)
        inputs = tree_inputs(model, *(torch.as_tensor(array, device=model.device) for array in arrays))
        output = model(**inputs, past_key_values=cache, use_cache=True, logits_to_keep=keep)
        logits.update(zip(wanted, output.logits[0], strict=True))

    def keep_company(passes: int) -> None:
        for _ in range(passes * ranks.share_weights):
            model(input_ids=torch.tensor([prompts[0][-1:]], device=model.device), use_cache=False)

    starts = range(0, len(tree), _PREFILL_CHUNK)
    most_chunks = max(ranks.all_gather(len(starts)))
    for start in starts:
        read(start, ancestry[start : start + _PREFILL_CHUNK, : start + _PREFILL_CHUNK])
    keep_company(most_chunks - len(starts))
    sees = np.zeros((len(prompts), len(tree) + len(prompts) * sampling.max_new_tokens), dtype=bool)
    sees[:, : len(tree)] = ancestry[list(tips.values())]
    completions: list[list[int]] = [[] for _ in prompts]
    live, no_rows = ranks.all_gather(len(tips)), next(iter(logits.values()))[None][:0]
    while any(live):
        rows = torch.stack([logits[node] for node in tips.values()]) if tips else no_rows
        tokens = sampling.choose(rows, sum(live[: ranks.rank]), sum(live)).tolist()
        logits.clear()
        start, grown = len(tree), dict[tuple[int, int], int]()
        for index, token in zip(list(tips), tokens, strict=True):
            completions[index].append(token)
            if token in sampling.stop_ids or len(completions[index]) == sampling.max_new_tokens:
                del tips[index]
                continue
            if (tips[index], token) not in grown:
                grown[tips[index], token] = tree.append(tips[index], token)
            tips[index] = grown[tips[index], token]
            sees[index, tips[index]] = True
        live = ranks.all_gather(len(tips))
        if tips:
            owners = {node: index for index, node in tips.items()}
            read(start, sees[[owners[node] for node in range(start, len(tree))], : len(tree)])
        else:
            keep_company(any(live))
    return completions
