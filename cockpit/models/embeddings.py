"""Embeddings that a model lacks, or has never been trained on. An adapter alone could learn neither."""

from collections.abc import Collection
from typing import Any

import torch

_SAMPLE, _CHUNK = 64, 16_384
_TOO_NEAR = 0.2


@torch.no_grad()
def resize_embeddings(model: Any, count: int) -> None:
    """Resize the embeddings. New rows are the mean of the old ones, so every load gives the same model."""
    old = model.get_input_embeddings().weight.size(0)
    if count != old:
        model.resize_token_embeddings(count, mean_resizing=False)
        for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
            layer.weight[old:] = layer.weight[:old].mean(0)


@torch.no_grad()
def untrained_tokens(model: Any, tokens: Collection[int]) -> list[int]:
    """Return the tokens that the model cannot tell from others, such as a base model's reserved ones.

    Such a token's embedding is far nearer to another's, to the mean or to zero than ordinary tokens are.
    """
    ids, found = torch.tensor(sorted(tokens), dtype=torch.long), set[int]()
    for weight in {model.get_input_embeddings().weight, model.get_output_embeddings().weight}:
        ordinary = torch.linspace(0, len(weight) // 2, _SAMPLE).long()  # Reserved tokens mostly come last.
        distances = _nearest_distances(weight, torch.cat([ids, ordinary]).to(weight.device)).cpu()
        found.update(ids[distances[: len(ids)] < _TOO_NEAR * distances[len(ids) :].median()].tolist())
    return sorted(found)


def token_layers(model: Any, tokens: list[int]) -> dict[str, list[int]]:
    """Return PEFT's trainable_token_indices. PEFT ties the output layer itself, where the model does."""
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    layers = [embedding] if embedding.weight is head.weight else [embedding, head]
    return {name: tokens for name, module in model.named_modules() if any(module is own for own in layers)}


def _nearest_distances(weight: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    rows = weight[ids].float()
    nearest = torch.minimum(rows.norm(dim=1), (rows - weight.mean(0).float()).norm(dim=1))
    for start in range(0, len(weight), _CHUNK):
        distances = torch.cdist(rows, weight[start : start + _CHUNK].float())
        others = torch.arange(start, start + distances.size(1), device=ids.device)
        nearest = torch.minimum(nearest, distances.masked_fill(ids[:, None] == others, torch.inf).amin(1))
    return nearest
