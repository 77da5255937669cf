"""What the parts that load no torch know of each algorithm."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any


class Kind(Enum):
    """The rows that an algorithm learns from."""

    PROMPTS = auto()
    DEMONSTRATIONS = auto()
    PAIRS = auto()
    LABELLED = auto()


@dataclass(frozen=True)
class Algorithm:
    kind: Kind
    adapter_rate: float
    full_rate: float
    charts: tuple[str, str, str]
    """Metrics, the main one first."""
    score: str
    """Of the held-out set, unless answers are scored. During training it is the metric eval_SCORE."""


ALGORITHMS = {
    "grpo": Algorithm(Kind.PROMPTS, 5e-5, 5e-6, ("reward", "loss", "kl"), "reward"),
    "rloo": Algorithm(Kind.PROMPTS, 5e-5, 5e-6, ("reward", "loss", "kl"), "reward"),
    "sft": Algorithm(Kind.DEMONSTRATIONS, 2e-4, 2e-5, ("loss", "mean_token_accuracy", "grad_norm"), "loss"),
    "dpo": Algorithm(Kind.PAIRS, 5e-5, 1e-6, ("rewards/accuracies", "loss", "rewards/margins"), "accuracy"),
    "kto": Algorithm(Kind.LABELLED, 5e-5, 1e-6, ("loss", "rewards/margins", "kl"), "accuracy"),
    "distill": Algorithm(
        Kind.PROMPTS, 2e-4, 1e-5, ("loss", "entropy", "completions/mean_length"), "divergence"
    ),
}
LOSSES = ("loss", "divergence")
"""The scores that are better when lower."""


def trl_name(algorithm: str) -> str:
    return "Distillation" if algorithm == "distill" else algorithm.upper()


def learns_from_rewards(job: Mapping[str, Any]) -> bool:
    """Of a run's stored job, which may be a script's."""
    return "rl" in job and job.get("algorithm") != "distill"
