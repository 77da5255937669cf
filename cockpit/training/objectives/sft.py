from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch

from cockpit.models.examples import Example
from cockpit.models.masking import Tokens
from cockpit.training.objectives.base import Objective, Pass
from cockpit.training.objectives.batches import in_passes

if TYPE_CHECKING:
    from cockpit.training.trl_trainer import Stepping


class Sft(Objective):
    """The mean loss over all trained tokens of a step, however it is cut into passes."""

    trl_name = "SFT"

    def options(self) -> dict[str, Any]:
        # Unsloth has a fused loss of its own, which TRL's chunked one would replace.
        return {"max_length": None} | ({"loss_type": "nll"} if self.job.backend == "unsloth" else {})

    def passes(self, trainer: "Stepping", items: Sequence[Example]) -> Iterator[Pass]:
        sequences = [tokens for example in items for tokens in example.sequences]
        total = _trained(sequences)
        for some, counts in trainer.team.deal(
            sequences, lambda mine: in_passes(mine, trainer.micro_batch, lambda t: t)
        ):
            loss, metrics = self._mean_loss(trainer, some)
            yield Pass(loss * counts * _trained(some) / total, metrics, counts * _trained(some))

    def scores(self, trainer: "Stepping", items: Sequence[Example]) -> Iterator[float]:
        for example in items:
            sums = (self._mean_loss(trainer, [t])[0].item() * _trained([t]) for t in example.sequences)
            yield sum(sums) / _trained(example.sequences)

    def _mean_loss(
        self, trainer: "Stepping", sequences: list[Tokens]
    ) -> tuple[torch.Tensor, dict[str, float]]:
        batch = trainer.collate(sequences)
        batch["labels"] = batch["input_ids"].masked_fill(batch.pop("completion_mask") == 0, -100)
        return trainer.trl_loss(batch)


def _trained(sequences: Sequence[Tokens]) -> int:
    return sum(sum(tokens.trained) for tokens in sequences)
