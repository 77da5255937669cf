"""Our RL losses against TRL's own trainers, on the same tensors."""

import re

import pytest
import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer, RLOOConfig, RLOOTrainer

from cockpit.training.losses import PolicyLossInputs, StepTotals, grpo_loss, rloo_loss

LOSS_TYPES = ["grpo", "bnpo", "dr_grpo", "dapo", "cispo", "sapo", "luspo", "vespo"]
OPTIONS = [
    {},
    {
        "importance_sampling_level": "sequence",
        "epsilon": 0.05,
        "epsilon_high": 0.1,
        "use_bias_correction_kl": False,
    },
    {"importance_sampling_level": "sequence"},
    {"delta": 1.3, "entropy_coef": 0.2, "top_entropy_quantile": 0.5, "off_policy_mask_threshold": 0.02},
]


def tensors():
    torch.manual_seed(0)
    mask = (torch.arange(5) < torch.tensor([[5], [2], [4], [1], [3], [5]])).float()
    logprobs, entropies = (-torch.rand(6, 5)).requires_grad_(), torch.rand(6, 5).requires_grad_()
    old, ref = (logprobs.detach() + 0.3 * torch.randn(6, 5) for _ in range(2))
    return PolicyLossInputs(logprobs, entropies, mask, torch.randn(6, 1), old, old, ref)


def trl_trainer(kind, config, tiny, inputs):
    prompts = Dataset.from_dict({"prompt": ["a"]})
    trainer = kind(str(tiny), lambda **_: [], config, train_dataset=prompts)
    trainer._get_per_token_logps_and_entropies = lambda *_, **__: (inputs.logprobs, inputs.entropies, None)
    trainer.current_gradient_accumulation_steps = 1
    trainer.model.train()
    batch = dict.fromkeys(["prompt_ids", "prompt_mask", "completion_ids", "completion_mask"], inputs.mask)
    return trainer, batch | {"advantages": inputs.advantages[:, 0]}


def gradients(loss, inputs):
    return torch.autograd.grad(
        loss, [inputs.logprobs, inputs.entropies], allow_unused=True, materialize_grads=True
    )


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("loss_type", LOSS_TYPES)
def test_grpo_equals_trl(tiny, loss_type, options):
    inputs = tensors()
    config = GRPOConfig("out", use_cpu=True, bf16=False, beta=0.3, loss_type=loss_type, **options)
    trainer, batch = trl_trainer(GRPOTrainer, config, tiny, inputs)
    batch |= {"old_per_token_logps": inputs.old_logprobs, "ref_per_token_logps": inputs.ref_logprobs}
    if "delta" in options:
        inputs.entropy_mask = trainer.get_high_entropy_mask(inputs.entropies, inputs.mask, 0.5)
        gap = 0.2 * torch.randn(6, 5) * inputs.mask
        inputs.sampler_logprobs = batch["sampling_per_token_logps"] = inputs.old_logprobs - gap
        trainer.vllm_importance_sampling_mode = "token_truncate"
        trainer.use_vllm = True
    expected = trainer.compute_loss(trainer.model, batch | {"num_items_in_batch": inputs.mask.sum()})
    tokens = int(inputs.mask.sum())
    size = StepTotals(6, 6, tokens, tokens if inputs.entropy_mask is None else int(inputs.entropy_mask.sum()))
    loss, metrics = grpo_loss(inputs, size, config, config.beta)
    torch.testing.assert_close((loss, gradients(loss, inputs)), (expected, gradients(expected, inputs)))
    assert (metrics["kl"] * inputs.mask).sum().item() / tokens == pytest.approx(
        trainer._metrics["train"]["kl"][0]
    )


def test_those_are_all_of_trls_loss_types():
    described = GRPOConfig.__dataclass_fields__["loss_type"].metadata["help"]
    assert set(re.findall(r"`'(\w+)'`[^`.]{0,10}:", described)) == set(LOSS_TYPES)


def test_rloo_has_trls_gradient(tiny):
    inputs, config = tensors(), RLOOConfig("out", use_cpu=True, bf16=False, epsilon=0.1)
    inputs.advantages = inputs.advantages.abs()
    trainer, batch = trl_trainer(RLOOTrainer, config, tiny, inputs)
    expected = trainer.compute_loss(
        trainer.model, batch | {"old_logps": (inputs.old_logprobs * inputs.mask).sum(1)}
    )
    loss, metrics = rloo_loss(inputs, StepTotals(6, 6, 20, 20), config)
    assert 0 < metrics["clip_ratio/region_mean"].sum() < 6
    torch.testing.assert_close(gradients(loss, inputs), gradients(expected, inputs))
