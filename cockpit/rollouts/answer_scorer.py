"""Scoring one reply to each question: by rewards, or else by its accuracy."""

from collections.abc import Sequence
from typing import Any

from cockpit.data.answers import AnswerKind, accuracy
from cockpit.data.questions import Question
from cockpit.data.rows import conversation, subject_of
from cockpit.data.seeds import digest
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.scorer import Scorer


class AnswerScorer:
    def __init__(
        self,
        kind: AnswerKind | None,
        scorer: Scorer | None,
        columns: list[str],
        batch_size: int,
        seed: int,
        scores_alone: bool = False,
    ) -> None:
        """Rewards get batches of `batch_size`, as in training. `scores_alone` drops an agent's own score."""
        self._scores_alone = scores_alone
        self.kind, self.score = kind, "reward" if scorer else "accuracy"
        self._scorer, self._columns, self._size, self._seed = scorer, columns, batch_size, seed

    def can_score(self, question: Question) -> bool:
        return bool(self._scorer or question.expected)

    def episodes(self, questions: Sequence[Question], turns: Sequence[Turn], state: Any) -> list[Episode]:
        episodes = [
            Episode(n, subject_of(conversation(question.row["prompt"], None)), [turn])
            for n, (question, turn) in enumerate(zip(questions, turns, strict=True))
        ]
        return self.scored(questions, episodes, state)

    def scored(self, questions: Sequence[Question], episodes: list[Episode], state: Any) -> list[Episode]:
        """An agent's own score, unless dropped, is added to the rewards and replaces an accuracy."""
        for question, episode in zip(questions, episodes, strict=True):
            episode.expected = question.expected
            if self._scores_alone:
                episode.reward, episode.rewards = None, {}
        if self._scorer:
            rows = [question.row for question in questions]
            for start in range(0, len(rows), self._size):
                some, seed = slice(start, start + self._size), digest(self._seed, "held out", start)
                self._scorer.score(episodes[some], rows[some], self._columns, state, seed)
            return episodes
        for episode in episodes:
            if self.kind and episode.expected and episode.reward is None and not episode.error:
                episode.reward = accuracy(self.kind, episode.expected, episode.final.given)
        return episodes
