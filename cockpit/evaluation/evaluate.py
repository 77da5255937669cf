"""The one way to evaluate a policy. It serves a run's verdict, its rivals, `eval` and `collect`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cockpit.data.answers import Grader
from cockpit.data.questions import Question
from cockpit.evaluation.comparison import failure_score
from cockpit.rewards.scorer import Scorer
from cockpit.rollouts.episode import Episode
from cockpit.rollouts.players import Problem, RowPlayer
from cockpit.rollouts.scheduler import OnProgress, Policy, play
from cockpit.rollouts.task import UNTRAINED, Batch, ProblemSet
from cockpit.runs.digests import digest


def evaluate(
    policy: Policy,
    problem_set: ProblemSet,
    progress: OnProgress = lambda share: None,
    seed: int | None = None,
    trainer_state: Any = UNTRAINED,
) -> list[Episode]:
    """Play every problem once, greedily unless there is a seed, and return the scored episodes."""
    played = play(policy, problem_set.player, problem_set.problems, seed, progress)
    episodes = problem_set.score(played, trainer_state).episodes
    lowest = failure_score(episode.reward for episode in episodes)
    for episode in episodes:
        if episode.is_failure:
            episode.reward = lowest
    return episodes


@dataclass
class Examiner:
    """Put questions to a player, and score the answers by rewards or else by their accuracy."""

    player: RowPlayer
    grader: Grader | None = None
    scorer: Scorer | None = None
    columns: Sequence[str] = ()
    """The columns that rewards may read."""
    batch_size: int = 16
    """Rewards get this many answers at once, as they do in training."""
    seed: int = 0
    drops_own_score: bool = False
    """Whether to ignore an agent's own score. If kept, it adds to the rewards or replaces the accuracy."""

    @property
    def score_name(self) -> str:
        return "reward" if self.scorer or self.player.has_reward else "accuracy"

    def can_score(self, question: Question) -> bool:
        return self.score_name == "reward" or bool(question.expected)

    def problems(self, questions: Sequence[Question], system: str | None) -> ProblemSet:
        problems = [
            Problem(question.row, system, digest(self.seed, "held out", index))
            for index, question in enumerate(questions)
        ]
        return ProblemSet(self.player, problems, lambda played, state: self._score(questions, played, state))

    def _score(self, questions: Sequence[Question], episodes: list[Episode], trainer_state: Any) -> Batch:
        for index, (question, episode) in enumerate(zip(questions, episodes, strict=True)):
            episode.group = index
            episode.expected = question.expected
            episode.place = question.place
            if self.drops_own_score:
                episode.reward = None
                episode.rewards = {}
            if self.grader and question.expected:
                given = None if episode.error else episode.final.given
                episode.grade = self.grader.grade(question.expected, given, question.row.get("tools"))
                if not (self.scorer or episode.error) and episode.reward is None:
                    episode.reward = float(episode.grade.is_right)
        if self.scorer:
            rows = [question.row for question in questions]
            for start in range(0, len(rows), self.batch_size):
                some, seed = slice(start, start + self.batch_size), digest(self.seed, "held out", start)
                self.scorer.score(episodes[some], rows[some], list(self.columns), trainer_state, seed)
        return Batch(episodes)
