"""What a search varies: the keys that it is given, or else those that matter most for the algorithm."""

from collections.abc import Sequence

from cockpit.config.algorithms import Kind
from cockpit.config.job import Job
from cockpit.config.table import Trait, keys_with
from cockpit.errors import InputError

_CHANGE_THE_SCORE = (*keys_with(Job, Trait.SCORING), "model", "teacher", "algorithm", "train.early_stop")

Axes = list[list[str]]


def require_comparable(axes: Sequence[Sequence[str]]) -> None:
    for key in (axis[0].partition("=")[0] for axis in axes):
        if any(f"{key}.".startswith(f"{other}.") for other in _CHANGE_THE_SCORE):
            advice = "Vary train.seed." if key == "seed" else "Without --budget, a grid can vary it."
            raise InputError(f"A search cannot vary {key}, since its scores would not compare.", advice)


def usual_axes(job: Job) -> tuple[Axes, list[int]]:
    """Return axes around the job's own values, and the place of those."""
    assert job.train.learning_rate
    around: dict[str, tuple[float, tuple[float, ...]]] = {
        "train.learning_rate": (job.train.learning_rate, (0.25, 0.5, 1, 2, 4))
    }
    if job.train.epochs:
        around["train.epochs"] = job.train.epochs, (1, 2)
    if job.is_rl:
        around["train.batch_size"] = job.batch_size, (1, 2)
    elif job.train.batch_size and job.batch_size % 4 == 0:
        around["train.batch_size"] = job.batch_size, (0.5, 1)
    if job.entry.learns_from_rewards and job.rl.beta:
        around["rl.beta"] = job.rl.beta, (0, 1)
    if job.kind in (Kind.PAIRS, Kind.LABELLED):
        around["preference.beta"] = job.preference.beta, (0.3, 1, 3)
    axes = [
        [f"{key}={_scaled(value, factor)}" for factor in factors] for key, (value, factors) in around.items()
    ]
    return axes, [factors.index(1) for _, factors in around.values()]


def _scaled(value: float, factor: float) -> float:
    return round(value * factor) if isinstance(value, int) else float(f"{value * factor:.3g}")
