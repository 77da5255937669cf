from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from cockpit.models.examples import Example
from cockpit.models.masking import Tokens
from cockpit.training.objectives.base import Pass
from cockpit.training.objectives.batches import in_passes
from cockpit.training.objectives.dpo import Dpo

if TYPE_CHECKING:
    from cockpit.training.trl_trainer import Stepping


_PER_TOKEN = ("input_ids", "attention_mask", "completion_mask", "token_type_ids", "mm_token_type_ids")


class Kto(Dpo):
    trl_name = "KTO"
    smallest_micro_batch = 2

    def passes(self, trainer: "Stepping", items: Sequence[Example]) -> Iterator[Pass]:
        # KTO measures drift on prompts with the answers of other rows.
        neighbours = list(zip(items, [items[-1], *items[:-1]], strict=True))
        cut = partial(in_passes, size=trainer.micro_batch, tokens_of=lambda pair: pair[0].sequences[0])
        for some, counts in trainer.team.deal(neighbours, cut):
            loss, metrics = self._loss(trainer, some)
            yield Pass(loss * counts * len(some) / len(items), metrics, counts * len(some))

    def scores(self, trainer: "Stepping", items: Sequence[Example]) -> Iterator[float]:
        """Their mean is a balanced accuracy, which pushing every answer one way does not raise."""
        counts = Counter(example.label for example in items)
        for example in items:
            metrics = self._loss(trainer, [(example, example)])[1]
            lead = metrics["rewards/chosen"] if example.label else -metrics["rewards/rejected"]
            yield 0.5 + (self.agreement(lead) - 0.5) * len(items) / (len(counts) * counts[example.label])

    def _loss(
        self, trainer: "Stepping", rows: list[tuple[Example, Example]]
    ) -> tuple[torch.Tensor, dict[str, float]]:
        batch: dict[str, Any] = trainer.collate([own.sequences[0] for own, _ in rows])
        room = trainer.policy.room
        mismatched = trainer.collate(
            [_crossed(own.sequences[0], other.sequences[0]).cut(room) for own, other in rows]
        )
        batch |= {f"KL_{name}": value for name, value in mismatched.items() if name in _PER_TOKEN}
        return trainer.trl_loss(batch | {"label": torch.tensor([own.label for own, _ in rows])})


def _crossed(own: Tokens, other: Tokens) -> Tokens:
    prompt = own.cut(own.trained.index(True))
    answer = next(run for is_trained, run in other.runs() if is_trained)
    return prompt.with_answer(answer)
