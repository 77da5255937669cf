from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from cockpit.models.examples import Example
from cockpit.training.objectives.base import Objective, Pass
from cockpit.training.objectives.batches import in_passes

if TYPE_CHECKING:
    from cockpit.training.trl_trainer import Stepping

_LEAST_LEAD = 0.1
"""In log-odds: an answer has to become about a tenth likelier, or less likely, to have moved."""


class Dpo(Objective):
    trl_name = "DPO"

    def options(self) -> dict[str, Any]:
        return {"beta": self.job.preference.beta, "max_length": None}

    @property
    def needs_reference(self) -> bool:
        return True

    def passes(self, trainer: "Stepping", items: Sequence[Example]) -> Iterator[Pass]:
        size = max(trainer.micro_batch // 2, 1)  # a pair is two sequences
        for pairs, counts in trainer.team.deal(
            items, lambda mine: in_passes(mine, size, lambda p: p.sequences[0])
        ):
            batch = trainer.collate([pair.sequences[side] for side in (0, 1) for pair in pairs])
            loss, metrics = trainer.trl_loss(batch)
            yield Pass(loss * counts * len(pairs) / len(items), metrics, counts * len(pairs))

    def scores(self, trainer: "Stepping", items: Sequence[Example]) -> Iterator[float]:
        for pair in items:
            yield self.agreement(trainer.trl_loss(trainer.collate(pair.sequences))[1]["rewards/margins"])

    def agreement(self, lead: float) -> float:
        """Whether training has moved the model the right way. Not having moved counts a half."""
        return 0.5 if abs(lead) < _LEAST_LEAD * self.job.preference.beta else float(lead > 0)
