from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.nn.utils.rnn import pad_sequence

from cockpit.models.logprobs import Sample, micro_batches
from cockpit.rollouts.advantages import assign_advantages
from cockpit.rollouts.episode import Episode, Turn
from cockpit.training.objectives.base import Objective, Pass

if TYPE_CHECKING:
    from cockpit.training.trl_trainer import Stepping

# TRL divides these losses by the tokens of the whole step, and the others by the rows of one pass.
_TOKEN_NORMALIZED = ("dapo", "cispo", "vespo")

Turns = list[tuple[Turn, Episode]]


class Grpo(Objective):
    """One row for every turn, carrying its episode's advantage."""

    trl_name = "GRPO"

    def options(self) -> dict[str, Any]:
        rl = self.job.rl
        return {
            "num_generations": rl.generations,
            "max_completion_length": rl.max_new_tokens,
            "temperature": rl.temperature,
            "beta": rl.beta,
            "use_vllm": rl.vllm is not None,
            "vllm_mode": rl.vllm or "colocate",
            "vllm_server_host": "127.0.0.1",
            "vllm_max_model_length": self.job.train.max_length,
        }

    @property
    def needs_reference(self) -> bool:
        return self.job.rl.beta > 0

    def prepare(self, trainer: "Stepping", items: list[Episode]) -> dict[str, float]:
        assign_advantages(items, trainer.args.scale_rewards)
        return {}

    def passes(self, trainer: "Stepping", items: Sequence[Episode]) -> Iterator[Pass]:
        args = trainer.args

        def trained_tokens(turn: Turn) -> int:
            return 0 if turn.clipped and args.mask_truncated_completions else len(turn.completion_ids)

        everything = [turn for episode in items for turn in episode.turns]
        step_tokens = max(sum(map(trained_tokens, everything)), 1)
        for turns, samples, packed in turn_batches(trainer, trainer.team.share_of(items)):
            masks = [torch.full((len(t.completion_ids),), int(trained_tokens(t) > 0)) for t, _ in turns]
            mask = pad_sequence(masks, batch_first=True).to(args.device)
            inputs = {
                "completion_mask": mask,
                "advantages": torch.tensor([episode.advantage for _, episode in turns], device=args.device),
                "num_items_in_batch": torch.tensor(float(step_tokens), device=args.device),
            }
            if self.needs_reference:
                inputs["ref_per_token_logps"] = trainer.reference_logprobs(samples, packed)
            if args.use_vllm:
                inputs["importance_sampling_ratio"] = _sampling_ratio(trainer, turns, samples, packed)
            loss, metrics = trainer.trl_policy_loss(samples, packed, inputs)
            tokens = sum(trained_tokens(turn) for turn, _ in turns)
            if args.loss_type not in _TOKEN_NORMALIZED:
                loss = loss * (
                    tokens / step_tokens if args.loss_type == "bnpo" else len(turns) / len(everything)
                )
            # Nothing is ever clipped, since each batch is used once.
            yield Pass(loss, {k: v for k, v in metrics.items() if not k.startswith("clip_ratio")}, tokens)


@torch.no_grad()
def _sampling_ratio(trainer: "Stepping", turns: Turns, samples: list[Sample], packed: bool) -> torch.Tensor:
    """vLLM's probabilities differ a little from the model's, so each token is weighed by their ratio."""
    own = trainer.logprobs(samples, packed)[0]
    sampled = pad_sequence([torch.tensor(turn.sampled_logprobs) for turn, _ in turns], True).to(own.device)
    return (own - sampled).exp().clamp(max=trainer.args.vllm_importance_sampling_clip_max)


def turn_batches(
    trainer: "Stepping", episodes: Sequence[Episode]
) -> Iterator[tuple[Turns, list[Sample], bool]]:
    """The turns of each pass, as samples too, and whether they are packed."""
    turns = [(turn, episode) for episode in episodes for turn in episode.turns]
    samples = [Sample(turn.prompt_ids, turn.completion_ids) for turn, _ in turns]
    if samples:
        share = trainer.policy.can_share()
        width = trainer.model.config.get_text_config().hidden_size
        for indices, packed in micro_batches(samples, trainer.micro_batch, width, share):
            yield [turns[i] for i in indices], [samples[i] for i in indices], packed
