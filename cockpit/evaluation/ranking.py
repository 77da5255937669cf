"""Comparing the leader among several runs with each of the others, on the examples that they share."""

from collections import Counter
from collections.abc import Sequence

from cockpit.evaluation.comparison import difference, scored_pairs
from cockpit.evaluation.intervals import LEVEL
from cockpit.files import read_json
from cockpit.runs.records import Record
from cockpit.runs.summary import Summary


def against_leader(ranked: Sequence[Summary]) -> dict[str, Record]:
    """By run: its `standing`, and its `difference` from the first run with an `interval`.

    The leader was picked after the scores were seen, so the level is shared among all pairs (Bonferroni).
    """
    scored = [summary for summary in ranked if summary.result and summary.result["after"] is not None]
    episodes = {summary.run.name: read_json(summary.run.evaluation_file("after")) or [] for summary in scored}
    if len(scored) < 2:
        return {}
    leader, *others = scored
    assert leader.result
    level, standings = 1 - (1 - LEVEL) / (len(scored) * len(others) / 2), dict[str, Record]()
    for other in others:
        assert other.result
        pairs = _same_examples(episodes[leader.run.name], episodes[other.run.name])
        if len(pairs) < 2 or other.result["score"] != leader.result["score"]:
            standings[other.run.name] = {"standing": "not comparable"}
            continue
        # An accuracy starts at a half only against a run's own start.
        found = difference(pairs, "loss" if leader.result["score"] == "loss" else "reward", level)
        standing = {"worse": "behind", "better": "ahead"}.get(found["verdict"], "tie")
        standings[other.run.name] = {"standing": standing} | {k: found[k] for k in ("difference", "interval")}
    is_clear = all(found["standing"] == "behind" for found in standings.values())
    is_tied = any(found["standing"] == "tie" for found in standings.values())
    return {leader.run.name: {"standing": "best" if is_clear else "tie" if is_tied else "first"}} | standings


def _same_examples(first: list[Record], second: list[Record]) -> list[tuple[Record, Record]]:
    def by_example(episodes: list[Record]) -> dict[object, Record]:
        found, seen = dict[object, Record](), Counter[str]()
        for episode in episodes:
            name = episode.get("task") or episode["subject"]
            seen[name] += 1  # a task's episodes are paired in their order
            found[name, seen[name]] = episode
        return found

    theirs = by_example(second)
    shared = {key: episode for key, episode in by_example(first).items() if key in theirs}
    return scored_pairs(list(shared.values()), [theirs[key] for key in shared])
