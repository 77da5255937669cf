"""By seeded simulation: how often an interval covers the truth, and two equal models are told apart.

To print the table in docs/measurements.md: python tests/evaluation/test_calibration.py
"""

import numpy as np
import pytest

from cockpit.evaluation.comparison import compare

SIZES = (8, 32, 200)


def flips(start, gained, lost=0.0):
    """Binary scores, of which these shares of all examples are gained and lost."""

    def draw(chance, count):
        luck = chance.random(count)
        return (luck < start) * 1.0, ((luck >= lost) & (luck < start + gained)) * 1.0

    return draw


def with_partial_credit(chance, count):
    return tuple(0.9 * right + 0.1 * chance.random(count) for right in flips(0.4, 0.05)(chance, count))


def rarely_solved(chance, count):
    before = chance.beta(2, 5, count)
    return before, np.where(chance.random(count) < 0.1, 1.0, before)


def apart(first, second):
    return lambda chance, count: (first(chance, count), second(chance, count))


def beta(a, b):
    return lambda chance, count: chance.beta(a, b, count)


def sparse(share):
    return lambda chance, count: (chance.random(count) < share) * chance.random(count)


GAINS = {
    "binary, +3 points": flips(0.5, 0.03),
    "binary, +5 points": flips(0.5, 0.05),
    "binary, +10 points": flips(0.5, 0.10),
    "binary, +30 and -10 points": flips(0.4, 0.3, 0.1),
    "binary, from 0 to 90": flips(0.0, 0.9),
    "binary with partial credit": with_partial_credit,
    "bounded, smooth": apart(beta(2, 2), beta(3, 2)),
    "bounded, skewed": apart(beta(0.3, 6), beta(0.3, 2)),
    "bounded, mostly 0": apart(sparse(0.05), sparse(0.2)),
    "bounded, rarely solved": rarely_solved,
    "bounded, small but for rare wins": apart(
        lambda chance, count: 0.05 * chance.random(count),
        lambda chance, count: 0.05 * chance.random(count) + 0.95 * (chance.random(count) < 0.05),
    ),
}
EQUAL = {
    "binary": lambda chance, count: (chance.random(count) < 0.5) * 1.0,
    "bounded, skewed": beta(0.2, 3),
    "log-normal": lambda chance, count: chance.lognormal(0, 1.5, count),
}


def results(draw, count, trials, score="reward"):
    chance = np.random.default_rng(count)
    for _ in range(trials):
        yield compare(
            *([{"reward": value} for value in side.tolist()] for side in draw(chance, count)), {}, score
        )


def coverage(draw, count, trials):
    before, after = draw(np.random.default_rng(0), 1_000_000)
    truth = (after - before).mean()
    intervals = np.array([result["interval"] for result in results(draw, count, trials)])
    assert ((intervals[:, 0] >= -1) & (intervals[:, 0] < intervals[:, 1]) & (intervals[:, 1] <= 1)).all()
    return np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1]))


def share_better(draw, count, trials, score="reward"):
    return np.mean([result["verdict"] == "better" for result in results(draw, count, trials, score)])


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("name", GAINS)
def test_the_interval_covers_the_true_gain(name, count):
    assert coverage(GAINS[name], count, 200) >= 0.93


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize(("name", "score"), [*((name, "reward") for name in EQUAL), ("log-normal", "loss")])
def test_equal_models_are_seldom_called_better(name, score, count):
    assert share_better(apart(EQUAL[name], EQUAL[name]), count, 600, score) <= 0.03


def test_a_real_gain_is_found():
    assert share_better(flips(0.4, 0.3), 32, 100) > 0.9
    assert share_better(flips(0.5, 0.05), 200, 100) > 0.85


if __name__ == "__main__":
    for name, draw in GAINS.items():
        print("covered", name, *(f"{coverage(draw, count, 4000):.1%}" for count in SIZES), sep=" | ")
    for name, score in [*((name, "reward") for name in EQUAL), ("log-normal", "loss")]:
        shares = (share_better(apart(EQUAL[name], EQUAL[name]), count, 4000, score) for count in SIZES)
        print("better", f"{name} {score}", *(f"{share:.1%}" for share in shares), sep=" | ")
