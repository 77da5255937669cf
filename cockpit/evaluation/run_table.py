"""Several runs side by side: the settings that differ, and their rank."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from os.path import commonprefix

from cockpit.config.algorithms import LOSSES, learns_from_rewards
from cockpit.config.job import Job
from cockpit.config.table import Trait, keys_with, without_positions
from cockpit.config.values import flattened
from cockpit.evaluation.ranking import Standings, comparable_groups
from cockpit.files import read_json
from cockpit.runs.events import last_rescaling
from cockpit.runs.result import interval
from cockpit.runs.summary import Summary
from cockpit.text import number, one_line


def differing(summaries: Sequence[Summary]) -> dict[str, list[str]]:
    """Return every run's value of each key in which the runs differ."""
    jobs = [flattened(dict(summary.job)) for summary in summaries]
    is_mixed = len({(summary.job.get("algorithm"), "env" in summary.job) for summary in summaries}) > 1
    keys = dict.fromkeys(
        key
        for job in jobs
        for key in job
        if key != "description"
        and (not is_mixed or without_positions(key) in keys_with(Job, Trait.HEADLINE) or "." not in key)
    )
    return {
        key: _told_apart([job.get(key) for job in jobs])
        for key in keys
        if any(job.get(key) != jobs[0].get(key) for job in jobs)
    }


def ranked(summaries: Sequence[Summary]) -> list[Summary]:
    """Sort comparable runs by their held-out scores. Runs without one follow, by their last steps."""

    def held_out(summary: Summary) -> tuple[bool, float]:
        result = summary.final_result
        assert result
        after = float(result["after"]) * (-1 if result["score"] in LOSSES else 1)
        return not result.get("degenerated"), after if math.isfinite(after) else -math.inf

    def in_training(summary: Summary) -> tuple[bool, str, float]:
        name, value = _training_score(summary)
        return value is not None, name, (value or 0.0) * (-1 if name == "loss" else 1)

    groups = sorted(comparable_groups(summaries), key=len, reverse=True)
    scored = [summary for group in groups for summary in sorted(group, key=held_out, reverse=True)]
    return scored + sorted((s for s in summaries if s not in scored), key=in_training, reverse=True)


def comparison(summaries: Sequence[Summary], standings: Standings) -> list[list[str]]:
    """Return a table with a heading, and a row for each run."""
    settings, has_groups = differing(summaries), any(entry["group"] > 1 for entry in standings.values())
    ranks = ["group", "standing"] if has_groups else ["standing"] if standings else []
    rows = [["run", *ranks, "result", "held out", "change", "training", *settings]]
    for index, summary in enumerate(summaries):
        result, (name, value) = summary.final_result, _training_score(summary)
        rows.append(
            [
                summary.run.name,
                *(str(dict(standings.get(summary.run.name, {})).get(key, "")) for key in ranks),
                result["verdict"] if result else summary.state.status,
                summary.scores,
                interval(result) if result else "",
                "" if value is None else f"{name} {number(value)}",
                *(values[index] for values in settings.values()),
            ]
        )
    return rows


def caveat(summaries: Sequence[Summary]) -> str | None:
    keys = [key for key in differing(summaries) if key.startswith(tuple(keys_with(Job, Trait.SCORING)))]
    if len(comparable_groups(summaries)) > 1:
        return "Groups differ in their kind of score or their examples, so each is ranked by itself."
    if _inputs_differ(summaries):
        keys.append("their data or code")
    return f"They differ in {keys[0]}, so scores may not compare." if keys else None


def _inputs_differ(summaries: Sequence[Summary]) -> bool:
    """Digests that 0.2.0 took are of another kind, so they are compared only with each other."""
    digests = defaultdict[tuple[bool, str], set[str]](set)
    for inputs in (read_json(summary.run.inputs_file) or {} for summary in summaries):
        for kind in ("code", "data", "images"):
            for place, digest in (inputs.get(kind) or {}).items():
                digests[inputs.get("sampled", True), place].add(digest)
    return any(len(found) > 1 for found in digests.values())


def _training_score(summary: Summary) -> tuple[str, float | None]:
    name = "reward" if learns_from_rewards(summary.job) else "loss"
    step = summary.state.step
    records = list(summary.run.metrics.read(max(step - 9, last_rescaling(summary.events, step))))
    values = [float(r[name]) for r in records if name in r and r.get("stage") == records[-1].get("stage")]
    return name, sum(values) / len(values) if values and not math.isnan(sum(values)) else None


def _told_apart(values: list[object]) -> list[str]:
    """Return short forms of the values. If those look alike, show each from where they begin to differ."""
    short, whole = list(map(_shown, values)), list(map(str, values))
    if len(set(short)) >= len(set(whole)):
        return short
    start = max(len(commonprefix(whole)) - 8, 0)  # noqa: RUF071
    return [("…" if start else "") + one_line(text[start:], 40) for text in whole]


def _shown(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, str):
        return one_line(value.rpartition("/")[2] if value.startswith("/") else value, 40)
    return f"{value:g}" if isinstance(value, float) else one_line(json.dumps(value), 40)
