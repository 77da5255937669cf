"""Scoring free text by chrF, which is the overlap of its character n-grams with a reference's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cockpit.rollouts.episode import Episode
from cockpit.rollouts.task import Batch, ProblemSet


def scored_by_chrf(problem_set: ProblemSet, references: Sequence[Sequence[str]]) -> ProblemSet:
    """Return the problems with a score from 0 to 1, against the nearest of each prompt's references."""

    def score(episodes: list[Episode], trainer_state: Any) -> Batch:
        from sacrebleu import sentence_chrf  # The first step should not wait for this import.

        batch = problem_set.score(episodes, trainer_state)
        for episode, own in zip(batch.episodes, references, strict=True):
            if not episode.error:
                episode.reward = sentence_chrf(episode.final.given, own).score / 100
        return batch

    return replace(problem_set, score=score)
