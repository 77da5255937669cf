"""What an algorithm supplies: its TRL trainer, and the loss of a step as a series of passes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

import torch

from cockpit.spec.job import Job

if TYPE_CHECKING:
    from cockpit.training.trl_trainer import Stepping


@dataclass
class Pass:
    loss: torch.Tensor
    """Scaled so that the passes of all processes add up to the step's loss."""
    metrics: dict[str, float]
    weight: float
    """Of its metrics, in the step's means."""


class Objective:
    trl_name: ClassVar[str]
    """GRPO stands for GRPOTrainer and GRPOConfig."""
    smallest_micro_batch: ClassVar[int] = 1

    def __init__(self, job: Job) -> None:
        self.job = job

    def options(self) -> dict[str, Any]:
        """For TRL's config."""
        return {}

    @property
    def needs_reference(self) -> bool:
        return False

    def prepare(self, trainer: "Stepping", items: list[Any]) -> dict[str, float]:
        """Whatever needs the whole step at once, done by the leader. Returns metrics."""
        return {}

    def passes(self, trainer: "Stepping", items: Sequence[Any]) -> Iterator[Pass]:
        """`items` are the whole step's; the passes are those of this process's share."""
        raise NotImplementedError

    def scores(self, trainer: "Stepping", items: Sequence[Any]) -> Iterator[float]:
        """Of held-out examples, for algorithms without rewards."""
        raise NotImplementedError


def objective_of(job: Job) -> Objective:
    """That of `dpo` is the class Dpo in dpo.py."""
    module = import_module(f"{__package__}.{job.algorithm}")
    return getattr(module, job.algorithm.capitalize())(job)
