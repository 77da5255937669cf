"""Several models' scores on the same examples, each paired with the leader's."""

from collections.abc import Sequence
from statistics import fmean

from cockpit.errors import CockpitError
from cockpit.evaluation.comparison import difference
from cockpit.evaluation.intervals import mean_interval
from cockpit.evaluation.ranking import level_among, standing_of
from cockpit.runs.stored_episode import StoredEpisode, score_of
from cockpit.runs.stored_result import ModelScore

Samples = Sequence[Sequence[StoredEpisode]]
"""One model's episodes: for each sample, an episode of each example."""


def leaderboard(
    models: Sequence[str], samples: Sequence[Samples], score: str, full_marks: float | None = None
) -> list[ModelScore]:
    """Return each model's score, and pass@k if `full_marks` is given. Failures must have their scores."""
    by_example = [list(zip(*own, strict=True)) for own in samples]
    shared = [
        index
        for index in range(len(by_example[0]))
        if all(episode["reward"] is not None for own in by_example for episode in own[index])
    ]
    if len(shared) < 2:
        raise CockpitError("Fewer than two examples have a score.")
    items, means = list[ModelScore](), list[list[StoredEpisode]]()
    for model, own in zip(models, by_example, strict=True):
        tries = [own[index] for index in shared]
        means.append([some[0] | {"reward": fmean(map(score_of, some))} for some in tries])
        scores = list(map(score_of, means[-1]))
        clipped = sum(turn["clipped"] for some in tries for e in some for turn in e.get("turns", [])[-1:])
        items.append(
            {
                "model": model,
                "score": score,
                "mean": fmean(scores),
                "interval": mean_interval(scores),
                "examples": len(shared),
                "clipped": clipped,
                "errors": sum("error" in episode for some in tries for episode in some),
                "unscored": len(own) - len(shared),
            }
        )
        if full_marks is not None:
            passed = [float(any(score_of(e) >= full_marks - 1e-9 for e in some)) for some in tries]
            items[-1] |= {"samples": len(tries[0]), "pass_at_k": fmean(passed)}
    leader = max(range(len(items)), key=lambda index: items[index]["mean"])
    for index in (index for index in range(len(items)) if index != leader):
        pairs = list(zip(means[leader], means[index], strict=True))
        items[index]["against_leader"] = standing_of(difference(pairs, "reward", level_among(len(items))))
    standings = {against["standing"] for item in items if (against := item.get("against_leader"))}
    lead = "best" if standings == {"behind"} else "tie"
    items[leader]["against_leader"] = {"standing": lead} if standings else None
    return items
