from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import torch

from cockpit.rollouts.episode import Episode
from cockpit.training.objectives.base import Pass
from cockpit.training.objectives.grpo import Grpo, turn_batches

if TYPE_CHECKING:
    from cockpit.training.trl_trainer import Stepping


class Rloo(Grpo):
    """REINFORCE on whole episodes, against the mean of the others in the group. KL is part of the reward."""

    def prepare(self, trainer: "Stepping", items: list[Episode]) -> dict[str, float]:
        drift = defaultdict[int, float](float)
        for turns, samples, packed in turn_batches(trainer, items) if self.needs_reference else ():
            with torch.no_grad():
                gaps = trainer.logprobs(samples, packed)[0] - trainer.reference_logprobs(samples, packed)
            for (_, episode), gap in zip(turns, gaps.sum(1).tolist(), strict=True):
                drift[id(episode)] += gap
        returns = defaultdict[int, dict[int, float]](dict)
        for episode in items:
            if episode.reward is not None:
                returns[episode.group][id(episode)] = episode.reward - self.job.rl.beta * drift[id(episode)]
        for episode in items:
            group = returns[episode.group]
            if id(episode) in group and len(group) > 1:
                own = group[id(episode)]
                episode.advantage = own - (sum(group.values()) - own) / (len(group) - 1)
        tokens = sum(len(turn.completion_ids) for episode in items for turn in episode.turns)
        return {"kl": sum(drift.values()) / tokens} if self.needs_reference else {}

    def passes(self, trainer: "Stepping", items: Sequence[Episode]) -> Iterator[Pass]:
        for turns, samples, packed in turn_batches(trainer, trainer.team.share_of(items)):
            trainer.model.train()
            logprobs, entropies = trainer.logprobs(samples, packed)
            masks = trainer.args.mask_truncated_completions
            advantages = logprobs.new_tensor([0 if masks and t.clipped else e.advantage for t, e in turns])
            tokens = sum(len(sample.completion) for sample in samples)
            loss = -(advantages * logprobs.sum(1)).sum() / len(items)
            yield Pass(loss, {"entropy": entropies.sum().item() / tokens}, tokens)
