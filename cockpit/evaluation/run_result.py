"""A run's whole result, from the scores in its folder."""

from collections.abc import Sequence

from cockpit.config.algorithms import LOSSES
from cockpit.data.answers import AnswerKind
from cockpit.evaluation.breakdown import breakdown
from cockpit.evaluation.comparison import compare, scored_pairs, with_failures_scored
from cockpit.evaluation.degeneration import degeneration
from cockpit.evaluation.forgetting import compare_general
from cockpit.evaluation.intervals import mean_interval
from cockpit.files import read_json
from cockpit.runs.examples import LISTS, examples_of
from cockpit.runs.folder import Run
from cockpit.runs.records import Record


def result_of(run: Run, score: str, kind: AnswerKind | None, classes: Sequence[str]) -> Record | None:
    before, after, trivial, rivals = (
        read_json(run.evaluation_file(name)) for name in ("before", "after", "trivial", "rivals")
    )
    rivals = (trivial or {}) | (rivals or {})
    if after and score not in LOSSES:
        before, after, *others = with_failures_scored([before, after, *rivals.values()], compared=2)
        rivals = dict(zip(rivals, others, strict=True))
    result = compare(before, after or None, rivals, score)
    if result is None or not after:
        return result
    if any(errors := [sum("error" in record for record in end) for end in (before, after)]):
        result["errors"] = {"before": errors[0], "after": errors[1], "episodes": len(after)}
    result["general"] = general_result(run, classes)
    if sign := degeneration(run, before, after, has_replies=bool(score == "reward" or kind)):
        result |= {"degenerated": sign, "verdict": "worse"}
    if score == "reward" or kind:
        result["after_interval"] = mean_interval([new["reward"] for _, new in scored_pairs(before, after)])
        result |= {name: len(some) for name, some in examples_of(before, after).items() if name in LISTS}
        result["clipped"] = sum(record["turns"][-1]["clipped"] for record in after)
    return result | ({"answers": breakdown(kind, after, classes)} if kind else {})


def general_result(run: Run, classes: Sequence[str]) -> Record | None:
    before, after = (read_json(run.evaluation_file(f"general-{end}")) or [] for end in ("before", "after"))
    return compare_general(before, after, classes)
