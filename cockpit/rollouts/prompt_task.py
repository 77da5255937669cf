"""Single-turn RL: prompts from files, scored by reward functions."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from cockpit.config.job import Job
from cockpit.data.row_set import RowSet
from cockpit.data.rows import Row, conversation, subject_of
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.scorer import Scorer
from cockpit.rollouts.task import REPEATED, Batch, Policy, Progress

Replier = Callable[..., list[Turn]]


class PromptTask:
    def __init__(self, job: Job, prompts: RowSet, scorer: Scorer) -> None:
        self._job = job
        self._prompts = prompts
        self._scorer = scorer
        self.notes = prompts.notes
        self.total_steps = job.steps_for(len(prompts))

    def collect(self, policy: Policy, step: int, trainer_state: Any) -> Batch:
        groups = self._job.groups_per_step
        rows = self._prompts.for_step(step, groups)
        batch = self._play(policy.reply, rows, self._job.rl.generations, trainer_state)
        batch.metrics["epoch"] = step * groups / len(self._prompts)
        return batch

    def evaluate(self, policy: Policy, progress: Progress, trainer_state: Any) -> list[Episode]:
        return self._held_out(partial(policy.reply, greedy=True), progress, trainer_state)

    def trivial(
        self, after: list[Episode], progress: Progress, trainer_state: Any
    ) -> dict[str, list[Episode]]:
        turns = [episode.turns[0] for episode in after]
        [(text, _)] = Counter(turn.completion for turn in turns).most_common(1)
        commonest = next(turn for turn in turns if turn.completion == text)
        return {
            REPEATED: self._held_out(lambda asked, **_: [commonest] * len(asked), progress, trainer_state)
        }

    def _held_out(self, reply: Replier, progress: Progress, trainer_state: Any) -> list[Episode]:
        rows, size = self._prompts.held_out(), self._job.train.batch_size
        episodes: list[Episode] = []
        for start in range(0, len(rows), size):
            progress(start / len(rows))
            episodes += self._play(reply, rows[start : start + size], 1, trainer_state).episodes
        for index, episode in enumerate(episodes):
            episode.group = index
        return episodes

    def _play(self, reply: Replier, rows: list[Row], repeats: int, state: Any) -> Batch:
        repeated = [row for row in rows for _ in range(repeats)]
        conversations = [conversation(row["prompt"], self._job.system) for row in repeated]
        episodes = [
            Episode(index // repeats, subject_of(conversations[index]), [turn])
            for index, turn in enumerate(reply(conversations, rows=repeated))
        ]
        return Batch(episodes, self._scorer.score(episodes, repeated, self._prompts.columns, state))
