"""What the parts that load no torch know of each algorithm."""

from dataclasses import dataclass
from enum import Enum, auto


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
}
