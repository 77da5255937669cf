"""Losses as plain functions of tensors. The options and the arithmetic are TRL's.

Tensors have a row for each sequence, and a column for each completion token. Every loss is divided by the
size of the whole step, so those of its micro-batches add up, however it is cut.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass
class PolicyLossInputs:
    logprobs: Tensor
    entropies: Tensor
    mask: Tensor
    advantages: Tensor
    """One column."""
    old_logprobs: Tensor
    """Of the policy before this step's first update."""
    ref_logprobs: Tensor | None = None
    sampler_ratio: Tensor | None = None
    """The old policy's probability over the sampler's, where another engine did the sampling."""
    entropy_mask: Tensor | None = None
    """The tokens in the step's `top_entropy_quantile`."""


@dataclass(frozen=True)
class StepSize:
    sequences: int
    tokens: int
    high_entropy_tokens: int


def grpo_loss(
    inputs: PolicyLossInputs, size: StepSize, config: Any, beta: float
) -> tuple[Tensor, dict[str, Tensor]]:
    """`config` is a GRPOConfig. Also returns metrics, by token or by sequence."""
    mask, metrics = inputs.mask, {"entropy": inputs.entropies}
    lengths = mask.sum(1, keepdim=True).clamp(min=1)
    log_ratio = inputs.logprobs - inputs.old_logprobs
    mean_log_ratio = (log_ratio * mask).sum(1, keepdim=True) / lengths
    ratio = (mean_log_ratio if config.importance_sampling_level == "sequence" else log_ratio).exp()

    losses = _surrogate(inputs, ratio, log_ratio, config, metrics)
    if (threshold := config.off_policy_mask_threshold) is not None:
        losses = losses * ((inputs.advantages >= 0) | (-mean_log_ratio.detach() <= threshold))
    if inputs.entropy_mask is not None:
        losses = losses * inputs.entropy_mask
    if inputs.sampler_ratio is not None and config.loss_type != "vespo":
        losses = losses * inputs.sampler_ratio
    if inputs.ref_logprobs is not None:
        gap = inputs.ref_logprobs - inputs.logprobs
        metrics["kl"] = (gap.exp() - gap - 1) * (ratio if config.use_bias_correction_kl else 1)
        losses = losses + beta * metrics["kl"]

    divisors = {
        "grpo": lengths * size.sequences,
        "sapo": lengths * size.sequences,
        "luspo": size.sequences,
        "dr_grpo": size.sequences * config.max_completion_length,
    }
    loss = (losses * mask / divisors.get(config.loss_type, max(size.tokens, 1))).sum()
    if config.entropy_coef:
        rewarded = mask if inputs.entropy_mask is None else mask * inputs.entropy_mask
        loss = loss - config.entropy_coef * (inputs.entropies * rewarded).sum() / max(
            size.high_entropy_tokens, 1
        )
    return loss, metrics


def rloo_loss(inputs: PolicyLossInputs, episodes: int, config: Any) -> tuple[Tensor, dict[str, Tensor]]:
    """REINFORCE on whole sequences. A sequence whose ratio is clipped gives no gradient."""
    logprobs = (inputs.logprobs * inputs.mask).sum(1, keepdim=True)
    ratio = (logprobs.detach() - (inputs.old_logprobs * inputs.mask).sum(1, keepdim=True)).exp()
    metrics = {"entropy": inputs.entropies} | _clipping(ratio, inputs.advantages, config)
    weights = ratio.masked_fill(metrics["clip_ratio/region_mean"], 0)
    return -(weights * inputs.advantages * logprobs).sum() / episodes, metrics


def kto_losses(log_ratios: Tensor, labels: Tensor, kl: float, config: Any, beta: float) -> Tensor:
    """One for each sequence. `config` is a KTOConfig, and `kl` is the whole step's."""
    leads = (log_ratios - kl).where(labels, kl - log_ratios)
    return torch.where(labels, config.desirable_weight, config.undesirable_weight) * (
        1 - (beta * leads).sigmoid()
    )


def _surrogate(
    inputs: PolicyLossInputs, ratio: Tensor, log_ratio: Tensor, config: Any, metrics: dict[str, Tensor]
) -> Tensor:
    advantages, highest = inputs.advantages, _epsilon_high(config)
    match config.loss_type:
        case "cispo":
            metrics["cispo_clip_ratio"] = (ratio > highest) & (advantages > 0)
            return -ratio.clamp(max=highest).detach() * advantages * inputs.logprobs
        case "sapo":
            temperatures = torch.where(
                advantages > 0, config.sapo_temperature_pos, config.sapo_temperature_neg
            )
            return -(temperatures * (ratio - 1)).sigmoid() * 4 / temperatures * advantages
        case "vespo":
            weights = metrics["vespo/phi_seq_mean"] = _gamma_weights(inputs, log_ratio.detach(), config)
            return -weights * advantages * inputs.logprobs
    capped = ratio if config.delta is None else ratio.clamp(max=config.delta)
    metrics |= _clipping(capped, advantages, config)
    return -torch.min(capped * advantages, ratio.clamp(1 - config.epsilon, 1 + highest) * advantages)


def _clipping(ratio: Tensor, advantages: Tensor, config: Any) -> dict[str, Tensor]:
    low = (ratio < 1 - config.epsilon) & (advantages < 0)
    high = (ratio > 1 + _epsilon_high(config)) & (advantages > 0)
    return {"clip_ratio/low_mean": low, "clip_ratio/high_mean": high, "clip_ratio/region_mean": low | high}


def _epsilon_high(config: Any) -> float:
    return config.epsilon if config.epsilon_high is None else config.epsilon_high


def _gamma_weights(inputs: PolicyLossInputs, log_ratio: Tensor, config: Any) -> Tensor:
    """VESPO's weight of a sequence with the ratio w: w^k exp(λ (1 - w))."""
    least = math.log(1e-8)
    terms = log_ratio.clamp(-20, 20)
    if inputs.sampler_ratio is not None:
        terms = terms + inputs.sampler_ratio.log().clamp(least, 20)
    log_w = (terms * inputs.mask).sum(1, keepdim=True).clamp(least, 20)
    is_good = inputs.advantages >= 0
    power = torch.where(is_good, config.vespo_k_pos, config.vespo_k_neg)
    decay = torch.where(is_good, config.vespo_lambda_pos, config.vespo_lambda_neg).clamp(min=1e-4)
    return (power * log_w + decay * (1 - log_w.exp())).exp().nan_to_num(0.0, 0.0, 0.0)
