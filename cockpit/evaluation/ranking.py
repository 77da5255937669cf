"""Comparing the leader among several runs with each of the others, example by example."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from cockpit.config.algorithms import LOSSES
from cockpit.evaluation.comparison import Pairs, difference, scored_pairs
from cockpit.evaluation.intervals import LEVEL
from cockpit.files import read_json
from cockpit.runs.records import Record
from cockpit.runs.summary import Summary
from cockpit.text import listed

Standings = dict[str, Record]
"""By run, the leader first: its `standing`, and its `difference` from the leader with an `interval`."""

_KEPT_FIELDS = ("subject", "task", "start", "reward")


def against_leader(ranked: Sequence[Summary]) -> Standings:
    scored = [summary for summary in ranked if summary.result and summary.result["after"] is not None]
    if len(scored) < 2:
        return {}
    leader, *others = scored
    level = level_among(len(scored))
    standings = {other.run.name: _standing(leader, other, level) for other in others}
    found = {entry["standing"] for entry in standings.values()}
    own = "best" if found == {"behind"} else "tie" if "tie" in found else "first"
    return {} if found == {"not comparable"} else {leader.run.name: {"standing": own}} | standings


def level_among(count: int) -> float:
    """The leader was picked after the scores were seen, so the level is shared among all pairs."""
    return 1 - (1 - LEVEL) / (count * (count - 1) / 2)


def standing_of(from_leader: Record) -> Record:
    standing = {"worse": "behind", "better": "ahead"}.get(from_leader["verdict"], "tie")
    return {
        "standing": standing,
        "difference": from_leader["difference"],
        "interval": from_leader["interval"],
    }


def conclusion(standings: Standings) -> str | None:
    if tied := [name for name, entry in standings.items() if entry["standing"] == "tie"]:
        return f"A tie: {tied[0]}'s lead over {listed(tied[1:])} may be chance."
    best = (name for name, entry in standings.items() if entry["standing"] == "best")
    return next((f"{name} is the best, by more than chance would give." for name in best), None)


def _standing(leader: Summary, other: Summary, level: float) -> Record:
    assert leader.result and other.result
    pairs, score = _pairs(leader, other), leader.result["score"]
    if len(pairs) < 2 or _measure(leader) != _measure(other):
        return {"standing": "not comparable"}
    # An accuracy starts at a half only against a run's own start.
    return standing_of(difference(pairs, "loss" if score in LOSSES else "reward", level))


def _measure(summary: Summary) -> object:
    job, env = summary.job, summary.job.get("env", {})
    scoring = [env.get(key) for key in ("use", "score", "score_field", "penalty")]
    result = summary.result or {}
    rewards = job.get("eval", {}).get("rewards") or job.get("rewards")
    return result.get("score"), "answers" in result, rewards, scoring


def _pairs(first: Summary, second: Summary) -> Pairs:
    ours, theirs = (_by_example(summary.run.evaluation_file("after")) for summary in (first, second))
    shared = [key for key in ours if key in theirs]
    sides = [[side[key] for key in shared] for side in (ours, theirs)]
    # Another seed holds out other rows of the same data. Pairing those in any order costs no validity.
    if all(first.job.get(key) == second.job.get(key) for key in ("data", "eval", "env")):
        rest = [[side[key] for key in side if key not in shared] for side in (ours, theirs)]
        sides = [side + own[: min(map(len, rest))] for side, own in zip(sides, rest, strict=True)]
    return scored_pairs(*sides)


def _by_example(file: Path) -> dict[object, Record]:
    return _read_scores(file, file.stat().st_mtime_ns) if file.exists() else {}


@lru_cache(maxsize=256)  # the app compares again every second
def _read_scores(file: Path, version: int) -> dict[object, Record]:
    found, seen = dict[object, Record](), Counter[str]()
    for episode in read_json(file) or []:
        name = episode.get("task") or episode["subject"]
        seen[name] += 1  # a task's episodes are paired in their order
        found[name, seen[name]] = {key: episode.get(key) for key in _KEPT_FIELDS}
    return found
