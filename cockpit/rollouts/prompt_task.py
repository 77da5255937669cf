"""Single-turn RL: prompts from files, scored by reward functions."""

from collections import Counter
from typing import Any

from cockpit.config.job import Job
from cockpit.data.row_set import RowSet
from cockpit.data.rows import Message, Row, conversation, subject_of
from cockpit.data.seeds import digest
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.scorer import Scorer
from cockpit.rollouts.task import REPEATED, Batch, Draw, Policy, Progress, results


class PromptTask:
    def __init__(self, job: Job, prompts: RowSet, scorer: Scorer) -> None:
        self._job = job
        self._prompts = prompts
        self._scorer = scorer
        self.notes = prompts.notes | scorer.notes
        self.total_steps = job.steps_for(len(prompts))

    def draw(self, step: int) -> Draw:
        groups, prompts = self._job.groups_per_step, self._prompts
        epoch = {"epoch": step * groups / len(prompts)}
        return Draw(step, prompts.for_step(step, groups), lambda chance: prompts.any_row(chance, step), epoch)

    def key_of(self, problem: Row) -> str:
        return f"{digest(problem):x}"

    def play(self, policy: Policy, problems: list[Row], seed: int, trainer_state: Any) -> Batch:
        size = self._job.rl.generations
        rows = [row for row in problems for _ in range(size)]
        seeds = [digest(seed, index) for index in range(len(rows))]
        turns = results(policy, policy.submit(list(map(self._asked, rows)), seeds, rows))
        episodes = self._episodes(rows, turns, size)
        return Batch(episodes, self._scorer.score(episodes, rows, self._prompts.columns, trainer_state, seed))

    def record(self, step: int, metrics: dict[str, float]) -> None:
        """The order of the prompts does not depend on how they went."""

    def evaluate(self, policy: Policy, progress: Progress, trainer_state: Any) -> list[Episode]:
        rows, turns = self._prompts.held_out(), list[Turn]()
        for future in policy.submit(list(map(self._asked, rows)), None, rows):
            progress(len(turns) / len(rows))
            turns += results(policy, [future])
        return self._held_out(turns, trainer_state)

    def trivial(
        self, after: list[Episode], progress: Progress, trainer_state: Any
    ) -> dict[str, list[Episode]]:
        turns = [episode.turns[0] for episode in after]
        [(text, _)] = Counter(turn.completion for turn in turns).most_common(1)
        commonest = next(turn for turn in turns if turn.completion == text)
        return {REPEATED: self._held_out([commonest] * len(turns), trainer_state)}

    def _held_out(self, turns: list[Turn], state: Any) -> list[Episode]:
        """Rewards get batches of the size that they get in training."""
        rows, size = self._prompts.held_out(), self._job.train.batch_size
        episodes = self._episodes(rows, turns, 1)
        for start in range(0, len(rows), size):
            some, seed = slice(start, start + size), digest(self._job.seed, "held out", start)
            self._scorer.score(episodes[some], rows[some], self._prompts.columns, state, seed)
        return episodes

    def _asked(self, row: Row) -> list[Message]:
        return conversation(row["prompt"], self._job.system)

    def _episodes(self, rows: list[Row], turns: list[Turn], group_size: int) -> list[Episode]:
        return [
            Episode(index // group_size, subject_of(self._asked(row)), [turn])
            for index, (row, turn) in enumerate(zip(rows, turns, strict=True))
        ]
