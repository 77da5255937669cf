"""Single-turn RL: prompts from files, scored by reward functions."""

from collections import Counter
from typing import Any

from cockpit.config.job import Job
from cockpit.data.questions import rl_question
from cockpit.data.row_set import RowSet
from cockpit.data.rows import Message, Row, conversation, subject_of
from cockpit.data.seeds import digest
from cockpit.rollouts.answer_scorer import AnswerScorer
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.scorer import Scorer
from cockpit.rollouts.task import REPEATED, Batch, Draw, Policy, Progress, in_order, results


class PromptTask:
    def __init__(self, job: Job, prompts: RowSet, scorer: Scorer, eval_scorer: Scorer | None = None) -> None:
        self._job = job
        self._prompts = prompts
        self._scorer = scorer
        self.notes = prompts.notes | scorer.notes
        self.total_steps, self.has_selection = job.steps_for(len(prompts)), prompts.has_selection
        self._answers = AnswerScorer(
            None, eval_scorer or scorer, prompts.columns, job.train.batch_size, job.seed
        )

    def draw(self, step: int) -> Draw:
        groups, prompts = self._job.groups_per_step, self._prompts
        epoch = {"epoch": step * groups / len(prompts)}
        return Draw(step, prompts.for_step(step, groups), lambda chance: prompts.any_row(chance, step), epoch)

    def key_of(self, problem: Row) -> str:
        return row_key(problem)

    def play(self, policy: Policy, problems: list[Row], seed: int, trainer_state: Any) -> Batch:
        size = self._job.rl.generations
        rows = [row for row in problems for _ in range(size)]
        seeds = [digest(seed, index) for index in range(len(rows))]
        turns = results(policy, policy.submit(list(map(self._asked, rows)), seeds, rows))
        keys = list(map(row_key, problems))
        episodes = [
            Episode(index // size, subject_of(self._asked(row)), [turn], row=keys[index // size])
            for index, (row, turn) in enumerate(zip(rows, turns, strict=True))
        ]
        return Batch(episodes, self._scorer.score(episodes, rows, self._prompts.columns, trainer_state, seed))

    def record(self, step: int, metrics: dict[str, float]) -> None:
        """The order of the prompts does not depend on how they went."""

    def evaluate(
        self, policy: Policy, progress: Progress, trainer_state: Any, selecting: bool = False
    ) -> list[Episode]:
        rows = self._prompts.selection() if selecting else self._prompts.held_out()
        turns = in_order(policy, policy.submit(list(map(self._asked, rows)), None, rows), progress)
        return self._held_out(rows, turns, trainer_state)

    def trivial(
        self, after: list[Episode], progress: Progress, trainer_state: Any
    ) -> dict[str, list[Episode]]:
        turns = [episode.turns[0] for episode in after]
        [(text, _)] = Counter(turn.completion for turn in turns).most_common(1)
        commonest = next(turn for turn in turns if turn.completion == text)
        return {REPEATED: self._held_out(self._prompts.held_out(), [commonest] * len(turns), trainer_state)}

    def _held_out(self, rows: list[Row], turns: list[Turn], state: Any) -> list[Episode]:
        return self._answers.episodes(list(map(rl_question, rows)), turns, state)

    def _asked(self, row: Row) -> list[Message]:
        return conversation(row["prompt"], self._job.system)


def row_key(row: Row) -> str:
    return f"{digest(row):x}"
