"""Held-out scores before and after training and beside trivial policies, and how sure each difference is."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np

from cockpit.config.algorithms import LOSSES
from cockpit.evaluation.intervals import LEVEL, is_share, paired_interval, span_of
from cockpit.runs.records import jsonable
from cockpit.runs.stored_episode import StoredEpisode, score_of
from cockpit.runs.stored_result import Difference, FinalResult, Rival, RunResult, StartResult

LEAST_CHANGE_IN_LOSS = 0.005
"""A loss that changes by less than this share of itself is no better or worse, however sure the change."""

Pairs = list[tuple[StoredEpisode, StoredEpisode]]


def compare(
    before: Sequence[StoredEpisode],
    after: Sequence[StoredEpisode] | None,
    trivial: dict[str, list[StoredEpisode]],
    score: str = "reward",
) -> RunResult | None:
    """Return the `eval` object of a run, or None where fewer than two examples have a score."""
    pairs = scored_pairs(before, after or before)
    if len(pairs) < 2:
        return None
    result = difference(pairs, score)
    if after is None:
        known = {"before": result["before"], "examples": result["examples"], "score": score}
        return cast(StartResult, dict.fromkeys(result) | known)
    by_task = defaultdict[str | None, Pairs](list)
    for pair in pairs:
        by_task[pair[0].get("task")].append(pair)
    return cast(FinalResult, result) | {
        "score": score,
        "tasks": {task: difference(some, score) for task, some in by_task.items() if task and len(some) > 1},
        "trivial": against_rivals(trivial, after, score),
    }


def against_rivals(
    rivals: dict[str, list[StoredEpisode]], after: Sequence[StoredEpisode], score: str
) -> dict[str, Rival]:
    """Return each rival's score, with the interval of the model's lead over it."""
    paired = {name: scored_pairs(episodes, after) for name, episodes in rivals.items()}
    leads = {name: difference(pairs, score) for name, pairs in paired.items() if len(pairs) > 1}
    return {
        name: {"score": lead["before"], "interval": lead["interval"], "beaten": lead["verdict"] == "better"}
        for name, lead in leads.items()
    }


def failure_score(rewards: Iterable[float | None]) -> float:
    """A failure scores 0, or the lowest score that was seen if that is lower."""
    return min([0.0, *(reward for reward in rewards if isinstance(reward, int | float))])


def with_failures_scored(
    sides: Sequence[Sequence[StoredEpisode]], compared: int | None = None
) -> list[list[StoredEpisode]]:
    """Give every failure on these sides the same score, so that failing never lifts one side over another.

    An example that has a score on one side is a failure wherever it has none. Only the first `compared` sides
    decide that, and the score, so that a rival never changes the figures of a model.
    """
    deciding = sides[:compared]
    lowest = failure_score(record["reward"] for side in deciding for record in side)
    counts = [any(record["reward"] is not None for record in some) for some in zip(*deciding, strict=True)]
    return [
        [
            record | {"reward": lowest, "error": record.get("error", "No reward gave it a score.")}
            if is_counted and (record["reward"] is None or "error" in record)
            else record
            for record, is_counted in zip(side, counts, strict=True)
        ]
        for side in sides
    ]


def scored_pairs(first: Sequence[StoredEpisode], second: Sequence[StoredEpisode]) -> Pairs:
    return [(a, b) for a, b in zip(first, second, strict=True) if None not in (a["reward"], b["reward"])]


def difference(pairs: Pairs, score: str, level: float = LEVEL) -> Difference:
    """Compare the two sides. The pairing may be arbitrary, as when starts differ, and stays valid."""
    before, after = (np.array([score_of(pair[side]) for pair in pairs]) for side in (0, 1))
    with np.errstate(invalid="ignore"):
        means, change = (float(before.mean()), float(after.mean())), float((after - before).mean())
    if math.isfinite(change):
        low, high = _interval(pairs, before, after, score, level)
        is_sure = (low > 0 or high < 0) and (
            score not in LOSSES or abs(change) >= LEAST_CHANGE_IN_LOSS * means[0]
        )
        verdict = ("better" if (change < 0) == (score in LOSSES) else "worse") if is_sure else "cannot tell"
    else:  # a model whose loss has become NaN is broken
        low, high, verdict = math.nan, math.nan, "worse" if math.isfinite(means[0]) else "cannot tell"
    return jsonable(
        Difference(
            before=means[0],
            after=means[1],
            difference=change,
            interval=[low, high],
            examples=len(pairs),
            paired=all(a.get("start") == b.get("start") for a, b in pairs),
            verdict=verdict,
        )
    )


def _distinct(pairs: Pairs) -> list[int]:
    """Return the indices of distinct examples. An episode that repeats from one start counts once.

    Where such episodes differ, the start hides something, such as a number to guess, and each one counts.
    """
    by_start = defaultdict[object, list[int]](list)
    for index, (a, b) in enumerate(pairs):
        by_start[(a.get("task"), a["start"], b.get("start")) if a.get("start") else index].append(index)
    distinct = []
    for indices in by_start.values():
        rewards = {(pairs[index][0]["reward"], pairs[index][1]["reward"]) for index in indices}
        distinct += indices[:1] if len(rewards) == 1 and _play_alike(pairs, indices) else indices
    return distinct


def _play_alike(pairs: Pairs, indices: list[int]) -> bool:
    replies = (
        [[turn["completion"] for turn in episode.get("turns", [])] for episode in pairs[i]] for i in indices
    )
    first = next(replies)
    return all(other == first for other in replies)


def _interval(pairs: Pairs, before: Any, after: Any, score: str, level: float) -> tuple[float, float]:
    differences, change = (after - before)[_distinct(pairs)], float((after - before).mean())
    if score in LOSSES:
        span, limit = 0.0, math.inf
    elif score == "accuracy" and (before == 0.5).all():  # as that of preferences does
        span, limit = max(0.5, float(np.abs(differences).max())), 0.5
    else:
        span, limit = span_of(before, after), 1.0 if is_share(np.append(before, after)) else math.inf
    low, high = paired_interval(differences, span, level) if len(differences) > 1 else (-span, span)
    if low == high or (score in LOSSES and not differences.any()):
        least = LEAST_CHANGE_IN_LOSS * abs(float(before.mean())) or LEAST_CHANGE_IN_LOSS
        low, high = low - least, high + least
    return min(max(low, -limit), change), max(min(high, limit), change)
