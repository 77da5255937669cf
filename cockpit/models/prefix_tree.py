"""Sequences packed into one, with each shared prefix once and a mask that keeps the branches apart."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

ROOT = -1

# Architectures whose tokens meet only through attention under the mask that they are given.
SHARING_ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3_text")


class PrefixTree:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.parents: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def append(self, parent: int, token: int) -> int:
        self.tokens.append(token)
        self.parents.append(parent)
        self.positions.append(0 if parent == ROOT else self.positions[parent] + 1)
        return len(self) - 1

    def insert(self, tokens: Iterable[int]) -> list[int]:
        """The node of each token, reusing those of sequences inserted before."""
        path = [ROOT]
        for token in tokens:
            if (path[-1], token) not in self._children:
                self._children[path[-1], token] = self.append(path[-1], token)
            path.append(self._children[path[-1], token])
        return path[1:]

    def ancestry(self) -> np.ndarray[Any, Any]:
        """Row i marks node i and the nodes before it in its sequence."""
        sees = np.eye(len(self), dtype=bool)
        for node, parent in enumerate(self.parents):
            if parent != ROOT:
                sees[node, : parent + 1] = sees[parent, : parent + 1]
        return sees

    def model_inputs(self, model: Any, sees: np.ndarray[Any, Any]) -> dict[str, Any]:
        """Inputs for a stretch of nodes. `sees` has a row for each, and ends with the last one's column."""
        stretch, device = slice(sees.shape[1] - len(sees), sees.shape[1]), model.device

        def mask(seen: np.ndarray[Any, Any]) -> torch.Tensor:
            zeros = torch.zeros(seen.shape, dtype=model.dtype, device=device)
            return zeros.masked_fill_(~torch.from_numpy(seen).to(device), -torch.inf)[None, None]

        masks: Any = mask(sees)
        window = getattr(model.config, "sliding_window", None)
        if window and model.config.model_type != "llama" and max(self.positions[stretch]) >= window:
            # A window counts positions within a sequence, not places in the pack.
            positions = np.array(self.positions[: stretch.stop])
            near = mask(sees & (positions > positions[stretch, None] - window))
            is_mixed = model.config.model_type != "mistral"
            masks = {"full_attention": masks, "sliding_attention": near} if is_mixed else near
        return {
            "input_ids": torch.tensor([self.tokens[stretch]], device=device),
            "position_ids": torch.tensor([self.positions[stretch]], device=device),
            "attention_mask": masks,
        }


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def tree_size(sequences: Iterable[list[int]]) -> int:
    ordered = sorted(sequences)
    return sum(len(b) - shared_length(a, b) for a, b in zip([[], *ordered], ordered, strict=False))


def why_not_shared(config: Any) -> str | None:
    """What would make a packed pass differ from separate ones, if anything."""
    if config.model_type not in SHARING_ARCHITECTURES:
        return f"the {config.model_type} architecture is not known to allow it"
    if config._attn_implementation not in ("sdpa", "eager"):
        return f"{config._attn_implementation} takes no custom mask"
    if getattr(config, "use_bidirectional_attention", False):
        return "the model's attention looks ahead"
    if (config.rope_parameters or {}).get("rope_type") in ("dynamic", "longrope"):
        return "the model's position encoding depends on the length of the batch"
    return None
