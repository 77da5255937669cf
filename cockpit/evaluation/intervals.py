"""How sure a mean difference between paired scores is."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit
from scipy.stats import pearson3, permutation_test

from cockpit.runs.result import FEWEST_FOR_A_VERDICT

Scores = NDArray[np.float64]

LEVEL = 0.95
_RESAMPLES = 4999


def paired_interval(differences: Scores, span: float, level: float = LEVEL) -> tuple[float, float]:
    """Return an interval for the mean difference, which excludes 0 only if a permutation test agrees.

    `span` is how far one example's score could move, or 0 for a score with no bounds.
    """
    if span:
        low, high = -_upper_bound(-differences, span, level), _upper_bound(differences, span, level)
    else:
        low, high = _student(differences, level)
    if (low > 0 or high < 0) and not _is_significant(differences):
        return min(low, 0.0), max(high, 0.0)
    return low, high


def mean_interval(scores: Sequence[float]) -> list[float]:
    """Return an interval for one model's mean score."""
    values, lowest, highest = np.array(scores, float), min(*scores, 0), max(*scores, 1)
    return [lowest - _upper_bound(lowest - values, 0, LEVEL), _upper_bound(values, highest, LEVEL)]


def detectable_gains(examples: int) -> tuple[float, float]:
    """Return the smallest gain that can be significant, and the gain that is detected with 80% power.

    Scores are 0 or 1. The second gain supposes that training also breaks one example in twenty.
    """
    likely = 0.5
    for _ in range(20):  # the normal approximation, with a little more for the width of Gaffke's bound
        likely = (2.8 * math.sqrt(examples * max(likely + 0.1 - likely**2, 0)) + 2) / examples
    return FEWEST_FOR_A_VERDICT / examples, min(max(likely, FEWEST_FOR_A_VERDICT / examples), 1.0)


def span_of(before: Sequence[float], after: Sequence[float]) -> float:
    """Return how far a score may move. A small set may lack the extremes, so 0 and 1 always count."""
    return max(float(np.ptp([*before, *after, 0])), 1.0)


def is_share(scores: Scores) -> bool:
    return bool(scores.min() >= 0 and scores.max() <= 1)


def _upper_bound(values: Scores, highest: float, level: float) -> float:
    """Return Gaffke's bound, which extends Clopper and Pearson's from binary values to bounded ones.

    A small sample may lack the rare, large outcomes, so the highest possible one is added. The bound is a
    quantile of the mean under uniformly random weights, taken here from that mean's first three moments.
    """
    values, count = np.append(values, highest), len(values) + 1
    centred = values - values.mean()
    deviation = math.sqrt(np.mean(centred**2) / (count + 1))
    if deviation <= 1e-12 * abs(highest):
        return highest
    skew = 2 * np.mean(centred**3) / ((count + 1) * (count + 2)) / deviation**3
    return min(float(values.mean() + deviation * pearson3.ppf((1 + level) / 2, skew)), highest)


def _student(values: Scores, level: float) -> tuple[float, float]:
    margin = stdtrit(len(values) - 1, (1 + level) / 2) * values.std(ddof=1) / math.sqrt(len(values))
    return float(values.mean() - margin), float(values.mean() + margin)


def _is_significant(differences: Scores) -> bool:
    """Test by flipping signs, which is exact for two equal models however skewed their scores.

    For binary scores it is the exact sign test, which six wins and no loss are the fewest to pass.
    """
    changed = differences[differences != 0] * np.sign(differences.mean())
    if len(changed) < 2:
        return False
    if math.exp(-(changed.sum() ** 2) / (2 * (changed**2).sum())) <= (1 - LEVEL) / 2:
        return True  # Hoeffding's bound on the p-value spares the resampling
    options = {"n_resamples": _RESAMPLES, "batch": 500, "rng": np.random.default_rng(0), "vectorized": True}
    test = permutation_test([changed], np.mean, permutation_type="samples", alternative="greater", **options)
    return bool(test.pvalue <= (1 - LEVEL) / 2)
