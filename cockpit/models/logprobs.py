"""The log-probability of each completion token: the one function behind every RL loss."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from cockpit.models.prefix_tree import PrefixTree, shared_length, tree_size


@dataclass(frozen=True)
class Sample:
    prompt: list[int]
    completion: list[int]

    @property
    def context(self) -> list[int]:
        """The tokens that the model reads. It predicts the last one, and never reads it."""
        return (self.prompt + self.completion)[:-1]


def micro_batches(
    samples: Sequence[Sample], size: int, width: int, share: bool
) -> list[tuple[list[int], bool]]:
    """The indices of each pass and whether it is packed. None holds more than `size` long samples would."""
    contexts = [sample.context for sample in samples]
    by_length = sorted(range(len(samples)), key=lambda index: len(contexts[index]))
    plain = [by_length[start : start + size] for start in range(0, len(samples), size)]
    if not share:
        return [(indices, False) for indices in plain]

    def cost(rows: int, length: int) -> float:
        return rows * length * (1 + length / (6 * width))  # linear layers, then attention

    longest = len(contexts[by_length[-1]])
    # Beyond a few times the model's width, attention over a packed sequence outweighs what sharing saves.
    budget = min(size * longest, max(2 * longest, 4 * width))
    packs: list[list[int]] = []
    nodes = budget
    for index in sorted(range(len(samples)), key=contexts.__getitem__):
        nodes += len(contexts[index]) - (
            shared_length(contexts[packs[-1][-1]], contexts[index]) if packs else 0
        )
        if nodes > budget or not packs:
            packs.append([])
            nodes = len(contexts[index])
        packs[-1].append(index)
    packed_cost = sum(cost(1, tree_size(contexts[index] for index in pack)) for pack in packs)
    packed = packed_cost < sum(cost(len(indices), len(contexts[indices[-1]])) for indices in plain)
    return [(indices, packed) for indices in (packs if packed else plain)]


def completion_logprobs(
    model: Any, samples: Sequence[Sample], temperature: float, packed: bool, entropy_gradient: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    """Log-probabilities and entropies, a row per sample, padded on the right with zeros."""
    logits, places = (_packed_logits if packed else _padded_logits)(model, samples)
    # Always in fp32: in half precision the KL term overflows.
    logprobs = (logits.float() / temperature).log_softmax(-1)
    with torch.set_grad_enabled(entropy_gradient and torch.is_grad_enabled()):
        entropies = torch.cat([-(rows.exp() * rows).sum(-1) for rows in logprobs.split(128)])
    targets = torch.tensor([token for sample in samples for token in sample.completion], device=logits.device)
    lengths = [len(sample.completion) for sample in samples]

    def by_sample(values: torch.Tensor) -> torch.Tensor:
        return pad_sequence(list(values.split(lengths)), batch_first=True)

    return by_sample(logprobs[places, targets]), by_sample(entropies[places])


def _packed_logits(model: Any, samples: Sequence[Sample]) -> tuple[torch.Tensor, torch.Tensor]:
    """Logits, and the row of them that predicts each completion token."""
    tree = PrefixTree()
    predictors = [
        node for sample in samples for node in tree.insert(sample.context)[len(sample.prompt) - 1 :]
    ]
    nodes, places = torch.tensor(predictors, device=model.device).unique(return_inverse=True)
    output = model(**tree.model_inputs(model, tree.ancestry()), logits_to_keep=nodes, use_cache=False)
    return output.logits[0], places


def _padded_logits(model: Any, samples: Sequence[Sample]) -> tuple[torch.Tensor, torch.Tensor]:
    # Padding on the right cannot reach a real token, whatever the architecture.
    rows = [torch.tensor(sample.context) for sample in samples]
    ids = pad_sequence(rows, batch_first=True).to(model.device)
    mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True).to(model.device)
    kept = ids.size(1) - min(len(sample.prompt) for sample in samples) + 1
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    options = (
        {"logits_to_keep": kept} if "logits_to_keep" in inspect.signature(inner.forward).parameters else {}
    )
    logits = model(input_ids=ids, attention_mask=mask, use_cache=False, **options).logits[:, -kept:]
    columns = torch.arange(ids.size(1) - kept, ids.size(1), device=model.device)
    starts = torch.tensor([len(sample.prompt) - 1 for sample in samples], device=model.device)
    predicting = logits[(columns >= starts[:, None]) & mask[:, -kept:].bool()]
    return predicting, torch.arange(len(predicting), device=model.device)
