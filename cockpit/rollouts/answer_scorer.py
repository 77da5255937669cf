"""Scoring one reply to each question: by rewards, or else by its accuracy."""

from collections.abc import Sequence
from typing import Any

from cockpit.data.answers import Grader
from cockpit.data.questions import Question
from cockpit.data.rows import Unfit, conversation, subject_of
from cockpit.data.seeds import digest
from cockpit.evaluation.comparison import failure_score
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.scorer import Scorer


class AnswerScorer:
    def __init__(
        self,
        grader: Grader | None,
        scorer: Scorer | None,
        columns: list[str],
        batch_size: int,
        seed: int,
        scores_alone: bool = False,
    ) -> None:
        """Rewards get batches of `batch_size`, as in training. `scores_alone` drops an agent's own score."""
        self._scores_alone, self._grader = scores_alone, grader
        self.kind = grader.kind if grader else None
        self.score = "reward" if scorer else "accuracy"
        self._scorer, self._columns, self._size, self._seed = scorer, columns, batch_size, seed

    def can_score(self, question: Question) -> bool:
        return bool(self._scorer or question.expected)

    def episodes(
        self, questions: Sequence[Question], turns: Sequence[Turn | Unfit], state: Any
    ) -> list[Episode]:
        """A prompt that the model did not take is its failure."""
        episodes = []
        for number, (question, turn) in enumerate(zip(questions, turns, strict=True)):
            subject = subject_of(conversation(question.row["prompt"], None))
            if isinstance(turn, Turn):
                episodes.append(Episode(number, subject, [turn]))
            else:
                error, nothing = f"It did not take the prompt: {turn}.", Turn.written(subject, "")
                episodes.append(Episode(number, subject, [nothing], error=error, is_failure=True))
        return self.scored(questions, episodes, state)

    def scored(self, questions: Sequence[Question], episodes: list[Episode], state: Any) -> list[Episode]:
        """An agent's own score, unless dropped, is added to the rewards and replaces an accuracy."""
        for question, episode in zip(questions, episodes, strict=True):
            episode.expected = question.expected
            if self._scores_alone:
                episode.reward, episode.rewards = None, {}
            if self._grader and question.expected:
                given = None if episode.error else episode.final.given
                episode.grade = self._grader.grade(question.expected, given, question.row.get("tools"))
                if not (self._scorer or episode.error) and episode.reward is None:
                    episode.reward = float(episode.grade.is_right)
        if self._scorer:
            rows = [question.row for question in questions]
            for start in range(0, len(rows), self._size):
                some, seed = slice(start, start + self._size), digest(self._seed, "held out", start)
                self._scorer.score(episodes[some], rows[some], self._columns, state, seed)
        lowest = failure_score(episode.reward for episode in episodes)
        for episode in episodes:
            if episode.is_failure:
                episode.reward = lowest
        return episodes
