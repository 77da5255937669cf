"""On-policy distillation: TRL's trainer and loss, on completions from our own sampler."""

from typing import Any

from trl.trainer.distillation_trainer import DistillationTrainer

from cockpit.config.job import Job
from cockpit.models.logprobs import collate
from cockpit.models.masking import Tokens
from cockpit.rollouts.episode import Episode
from cockpit.rollouts.scheduler import OnProgress
from cockpit.training.episode_source import EpisodeSource
from cockpit.training.rl import turn_tokens
from cockpit.training.supervised import TrlTrainer
from cockpit.training.trainer import BaseTrainer, Loss, Metrics, Setup


class DistillTrainer(DistillationTrainer, TrlTrainer):
    """The loss is the mean divergence over all sampled tokens of a step."""

    get_train_dataloader = BaseTrainer.get_train_dataloader

    def __init__(self, setup: Setup, args: Any) -> None:
        with self.constructing(setup, args, {"prompt": "a"}) as arguments:
            super().__init__(teacher_model=setup.load_teacher(), **arguments)

    def update(self, batch: list[Episode]) -> float:
        self.temperature = self.job.rl.temperature
        sequences = [turn_tokens(episode.final) for episode in batch]
        total = sum(sum(tokens.trained) for tokens in sequences)

        def loss_of(indices: list[int]) -> Loss:
            some = [sequences[index] for index in indices]
            count = sum(sum(tokens.trained) for tokens in some)
            return self.trl_loss(self._inputs(some), count / total, count)

        return self.accumulate_gradient([[tokens] for tokens in sequences], loss_of)

    def held_out_scores(self, examples: list[Episode]) -> list[float]:
        """Return divergences in nats a token, at a temperature of 1 since training's can be steered."""
        self.temperature = 1.0
        sequences = [turn_tokens(episode.final) for episode in examples]

        def compute(indices: list[int]) -> list[float]:
            return [self.trl_loss(self._inputs([sequences[index]]), 1, 1).value.item() for index in indices]

        return self.infer([[tokens] for tokens in sequences], compute)

    def _inputs(self, sequences: list[Tokens]) -> dict[str, Any]:
        """Padding on the left would shift positions, so prompts pass as completions without loss."""
        batch = collate(sequences, self.args.device)
        ids, mask, is_trained = map(batch.pop, ("input_ids", "attention_mask", "completion_mask"))
        return batch | {
            "prompt_ids": ids[:, :1],
            "prompt_mask": mask[:, :1],
            "completion_ids": ids[:, 1:],
            "completion_mask": mask[:, 1:],
            "tool_mask": is_trained[:, 1:],
        }


class DistillSource(EpisodeSource):
    """Its episodes have no rewards. Unless `eval.rewards` scores them, held-out ones get their divergence."""

    def __init__(self, job: Job, *arguments: Any) -> None:
        super().__init__(job, *arguments)
        self.score = "reward" if job.eval.rewards else "divergence"

    def draw(self, trainer: BaseTrainer, step: int) -> tuple[list[Any], Metrics]:
        episodes, metrics = super().draw(trainer, step)
        return episodes, {name: value for name, value in metrics.items() if "reward" not in name}

    def evaluate(self, trainer: BaseTrainer, progress: OnProgress, selecting: bool) -> list[Episode]:
        episodes = super().evaluate(trainer, progress, selecting)
        if self.score == "divergence":
            for episode, divergence in zip(episodes, trainer.score(episodes), strict=True):
                episode.reward = divergence
        return episodes

    def trivial(
        self, trainer: BaseTrainer, after: list[Episode], progress: OnProgress
    ) -> dict[str, list[Episode]]:
        return super().trivial(trainer, after, progress) if self.score == "reward" else {}
