"""Token sequences as padded tensors."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from torch.nn.utils.rnn import pad_sequence

from cockpit.models.masking import Tokens

Item = TypeVar("Item")


def in_passes(items: Sequence[Item], size: int, tokens_of: Callable[[Item], Tokens]) -> Iterator[list[Item]]:
    """Of similar length. One with images goes alone, since models disagree on how to pad those."""
    texts = sorted(
        (item for item in items if not tokens_of(item).extras), key=lambda i: -len(tokens_of(i).ids)
    )
    yield from (texts[start : start + size] for start in range(0, len(texts), size))
    yield from ([item] for item in items if tokens_of(item).extras)


def collate(sequences: Sequence[Tokens], pad_id: int, device: torch.device) -> dict[str, torch.Tensor]:
    def padded(rows: Sequence[Sequence[int]], filler: int = 0) -> torch.Tensor:
        return pad_sequence([torch.as_tensor(row, dtype=torch.long) for row in rows], True, filler)

    # The masks come from lengths, not from the pad token, which may be the end token too.
    batch = {
        "input_ids": padded([tokens.ids for tokens in sequences], pad_id),
        "attention_mask": padded([[1] * len(tokens.ids) for tokens in sequences]),
        "completion_mask": padded([tokens.trained for tokens in sequences]),
    }
    for name in sequences[0].extras:
        values = [tokens.extras[name] for tokens in sequences]
        batch[name] = padded([v[0] for v in values]) if name.endswith("token_type_ids") else torch.cat(values)
    return {name: tensor.to(device) for name, tensor in batch.items()}
