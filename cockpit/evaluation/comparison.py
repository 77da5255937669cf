"""Held-out scores before and after training and beside trivial policies, and how sure each difference is."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, variance
from typing import Any

from scipy.special import stdtrit

from cockpit.runs.records import Record

# Fewer pairs than this could all move the same way by luck more than one time in twenty.
FEWEST_FOR_A_VERDICT = 6

Pairs = list[tuple[Record, Record]]


def compare(
    before: Sequence[Record],
    after: Sequence[Record] | None,
    trivial: dict[str, list[Record]],
    score: str = "reward",
) -> dict[str, Any] | None:
    """The `eval` object of a run, or None where fewer than two examples have a score."""
    pairs = _scored(before, after or before)
    if len(pairs) < 2:
        return None
    result = _difference(pairs) | {"score": score}
    if after is None:
        return dict.fromkeys(result) | {key: result[key] for key in ("before", "examples", "score")}
    if score == "loss":
        result["verdict"] = {"better": "worse", "worse": "better"}.get(result["verdict"], result["verdict"])
    tasks = {task: _difference(some) for task, some in _by_task(pairs).items() if task and len(some) > 1}
    rivals = {name: _difference(some) for name, e in trivial.items() if len(some := _scored(e, after)) > 1}
    return result | {
        "tasks": tasks,
        "trivial": {
            name: {
                "score": rival["before"],
                "interval": rival["interval"],
                "beaten": rival["verdict"] == "better",
            }
            for name, rival in rivals.items()
        },
    }


def _scored(first: Sequence[Record], second: Sequence[Record]) -> Pairs:
    return [(a, b) for a, b in zip(first, second, strict=True) if None not in (a["reward"], b["reward"])]


def _by_task(pairs: Pairs) -> dict[str | None, Pairs]:
    tasks = defaultdict[str | None, Pairs](list)
    for pair in pairs:
        tasks[pair[0].get("task")].append(pair)
    return tasks


def _difference(pairs: Pairs) -> dict[str, Any]:
    """Student's 95% interval: paired in tasks whose starts repeated, Welch's in the others."""
    tasks = list(_by_task(pairs).values())
    terms: list[tuple[float, int]] = []  # the variance that a sample adds to the mean, and its freedom
    paired = True
    for some in tasks if all(len(task) > 1 for task in tasks) else [pairs]:
        samples = [[a["reward"] for a, _ in some], [b["reward"] for _, b in some]]
        if all(a.get("start") == b.get("start") for a, b in some):
            samples = [[b["reward"] - a["reward"] for a, b in some]]
        paired &= len(samples) == 1
        terms += [(variance(sample) * len(some) / len(pairs) ** 2, len(some) - 1) for sample in samples]
    spread = sum(term for term, _ in terms)
    freedom = 1 / sum((term / spread) ** 2 / count for term, count in terms) if spread else 1
    margin = float(stdtrit(freedom, 0.975)) * math.sqrt(spread)
    before, after = fmean(a["reward"] for a, _ in pairs), fmean(b["reward"] for _, b in pairs)
    low, high = after - before - margin, after - before + margin
    # An environment with one start plays one greedy episode again and again, which is one example.
    distinct = len(
        {(a.get("task"), a.get("start") or id(a), b.get("start"), a["reward"], b["reward"]) for a, b in pairs}
    )
    sure = distinct >= FEWEST_FOR_A_VERDICT and not math.isclose(before, after, abs_tol=1e-9)
    return {
        "before": before,
        "after": after,
        "difference": after - before,
        "interval": [low, high],
        "examples": len(pairs),
        "paired": paired,
        "verdict": "better" if sure and low > 0 else "worse" if sure and high < 0 else "cannot tell",
    }
