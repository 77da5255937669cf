"""Sampling completions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from cockpit.errors import NotFinite
from cockpit.models.prefix_tree import PrefixTree, tree_size

_LARGEST_TREE = 16_384
_PREFILL_CHUNK = 512


@dataclass(frozen=True)
class Sampling:
    max_new_tokens: int
    temperature: float
    """0 is greedy."""
    stop_ids: Sequence[int]
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None

    def choose(self, logits: torch.Tensor) -> torch.Tensor:
        if not logits.amax(-1).isfinite().all():
            raise NotFinite(
                "The model's outputs are NaN.",
                "Use an earlier checkpoint, a lower learning rate, or bf16 or fp32 in place of fp16.",
            )
        if self.temperature == 0:
            return logits.argmax(-1)
        logits = logits.float() / self.temperature
        if self.top_k:
            logits = TopKLogitsWarper(self.top_k)(None, logits)
        if self.top_p and self.top_p < 1:
            logits = TopPLogitsWarper(self.top_p)(None, logits)
        if self.min_p:
            logits = MinPLogitsWarper(self.min_p)(None, logits)
        return torch.multinomial(logits.softmax(-1), 1)[:, 0]


@torch.no_grad()
def generate(model: Any, prompts: Sequence[list[int]], sampling: Sampling, share: bool) -> list[list[int]]:
    """A completion for each prompt, with its stop token unless it was clipped."""
    new_tokens = len(prompts) * sampling.max_new_tokens
    packed = tree_size(prompts) + new_tokens
    padded = len(prompts) * max(map(len, prompts)) + new_tokens
    if share and packed <= min(_LARGEST_TREE, 0.7 * padded):
        return _generate_packed(model, prompts, sampling)
    return generate_padded(model, prompts, sampling)


def generate_padded(
    model: Any,
    prompts: Sequence[list[int]],
    sampling: Sampling,
    watch: Callable[[list[int]], bool] | None = None,
    images: Mapping[str, torch.Tensor] | None = None,
) -> list[list[int]]:
    """`watch` sees the first completion after each token, and ends it by returning True."""

    def padded(rows: Sequence[list[int]]) -> torch.Tensor:
        return pad_sequence([torch.tensor(r) for r in rows], True, padding_side="left").to(model.device)

    def force_choice(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        return torch.full_like(logits, -torch.inf).scatter_(1, sampling.choose(logits)[:, None], 0.0)

    def should_stop(so_far: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        stop = bool(watch and watch(so_far[0, ids.size(1) :].tolist()))
        return torch.full((len(so_far),), stop, device=so_far.device)

    ids = padded(prompts)
    output = model.generate(
        input_ids=ids,
        attention_mask=padded([[1] * len(prompt) for prompt in prompts]),
        max_new_tokens=sampling.max_new_tokens,
        eos_token_id=list(sampling.stop_ids),
        pad_token_id=sampling.stop_ids[0],
        do_sample=False,
        use_cache=True,
        disable_compile=True,
        logits_processor=[force_choice],
        stopping_criteria=[should_stop],
        **{name: tensor.to(model.device) for name, tensor in (images or {}).items()},
    )
    completions = output[:, ids.size(1) :].tolist()
    ends = (next((i + 1 for i, t in enumerate(c) if t in sampling.stop_ids), len(c)) for c in completions)
    return [completion[:end] for completion, end in zip(completions, ends, strict=True)]


def _generate_packed(model: Any, prompts: Sequence[list[int]], sampling: Sampling) -> list[list[int]]:
    """All completions grow on one tree, so equal ones cost one and finished ones cost nothing."""
    tree, cache = PrefixTree(), DynamicCache()
    tips = {index: tree.insert(prompt)[-1] for index, prompt in enumerate(prompts)}
    ancestry = tree.ancestry()
    logits: dict[int, torch.Tensor] = {}

    def read(start: int, sees: np.ndarray[Any, Any]) -> None:
        wanted = sorted({node for node in tips.values() if start <= node < start + len(sees)})
        keep = torch.tensor(wanted, dtype=torch.long, device=model.device) - start
        inputs = tree.model_inputs(model, sees)
        output = model(**inputs, past_key_values=cache, use_cache=True, logits_to_keep=keep)
        logits.update(zip(wanted, output.logits[0], strict=True))

    for start in range(0, len(tree), _PREFILL_CHUNK):
        read(start, ancestry[start : start + _PREFILL_CHUNK, : start + _PREFILL_CHUNK])
    sees = np.zeros((len(prompts), len(tree) + len(prompts) * sampling.max_new_tokens), dtype=bool)
    sees[:, : len(tree)] = ancestry[list(tips.values())]
    completions: list[list[int]] = [[] for _ in prompts]
    while tips:
        tokens = sampling.choose(torch.stack([logits[node] for node in tips.values()])).tolist()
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
        if tips:
            owners = {node: index for index, node in tips.items()}
            read(start, sees[[owners[node] for node in range(start, len(tree))], : len(tree)])
    return completions
