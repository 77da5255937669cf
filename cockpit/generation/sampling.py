"""Sampling completions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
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
_NO_TOKEN = 2**31 - 1


@dataclass
class Completion:
    ids: list[int] = field(default_factory=list)
    """With the stop token, unless it was clipped."""
    logprobs: list[float] = field(default_factory=list)
    """Under the model at the temperature, before any token is ruled out."""

    def append(self, token: int, logprob: float) -> None:
        if math.isnan(logprob):
            raise NotFinite(
                "The model's outputs are NaN.",
                "Use an earlier checkpoint, a lower learning rate, or bf16 or fp32 in place of fp16.",
            )
        self.ids.append(token)
        self.logprobs.append(logprob)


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

    def draw(self, logits: torch.Tensor, first: int, total: int) -> list[tuple[int, float]]:
        """A token for each row, with its log-probability. They leave the device together, in one sync."""
        tokens = self.choose(logits, first, total)
        logprobs = (logits.float() / (self.temperature or 1)).log_softmax(-1).gather(1, tokens[:, None])
        pairs = torch.cat([tokens[:, None].double(), logprobs.double()], 1).tolist()
        return [(int(token), logprob) for token, logprob in pairs]

    def has_ended(self, completion: Completion) -> bool:
        ids = completion.ids
        return bool(ids) and (ids[-1] in self.stop_ids or len(ids) == self.max_new_tokens)

    def choose(self, logits: torch.Tensor, first: int = 0, total: int | None = None) -> torch.Tensor:
        """A token for each row. The rows are those from `first` on, in a batch of `total`."""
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
) -> list[Completion]:
    """A completion for each prompt in this rank's share."""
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
) -> list[Completion]:
    """`watch` sees the first completion after each token, and ends it by returning True.

    With `images`, the prompts are all the same.
    """
    first, total, prompts = len(prompts) * ranks.rank // ranks.size, len(prompts), ranks.share_of(prompts)

    def padded(rows: Sequence[list[int]]) -> torch.Tensor:
        return pad_sequence([torch.tensor(r) for r in rows], True, padding_side="left").to(model.device)

    def force_choice(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        for completion, drawn in zip(completions, sampling.draw(logits, first, total), strict=True):
            if not sampling.has_ended(completion):
                completion.append(*drawn)
        chosen = torch.tensor([completion.ids[-1:] for completion in completions], device=logits.device)
        return torch.full_like(logits, -torch.inf).scatter_(1, chosen, 0.0)

    def should_stop(so_far: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        is_dismissed = bool(watch and watch(completions[0].ids))
        stop = is_dismissed or not any(ranks.all_gather(sum(not sampling.has_ended(c) for c in completions)))
        return torch.full((len(so_far),), stop, device=so_far.device)

    ids, completions = padded(prompts), [Completion() for _ in prompts]
    model.generate(
        input_ids=ids,
        attention_mask=padded([[1] * len(prompt) for prompt in prompts]),
        max_new_tokens=sampling.max_new_tokens,
        eos_token_id=[_NO_TOKEN],  # should_stop decides, for all ranks at once
        pad_token_id=sampling.stop_ids[0],
        do_sample=False,
        use_cache=True,
        disable_compile=True,
        synced_gpus=False,
        logits_processor=[force_choice],
        stopping_criteria=[should_stop],
        **{name: torch.cat([tensor.to(model.device)] * len(ids)) for name, tensor in (images or {}).items()},
    )
    return completions


def _generate_packed(
    model: Any, prompts: Sequence[list[int]], sampling: Sampling, ranks: Ranks
) -> list[Completion]:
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
    completions = [Completion() for _ in prompts]
    live, no_rows = ranks.all_gather(len(tips)), next(iter(logits.values()))[None][:0]
    while any(live):
        rows = torch.stack([logits[node] for node in tips.values()]) if tips else no_rows
        drawn = sampling.draw(rows, sum(live[: ranks.rank]), sum(live))
        logits.clear()
        start, grown = len(tree), dict[tuple[int, int], int]()
        for index, (token, logprob) in zip(list(tips), drawn, strict=True):
            completions[index].append(token, logprob)
            if sampling.has_ended(completions[index]):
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
