"""RL on rows from files: each is played by one reply, with tools or by an agent, and scored by rewards."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from copy import deepcopy
from statistics import fmean
from typing import Any

from cockpit.config.job import Job
from cockpit.data.questions import rl_question
from cockpit.data.row_set import RowSet
from cockpit.data.rows import Row
from cockpit.data.seeds import digest
from cockpit.errors import CockpitError
from cockpit.rollouts.advantages import rank_failures_last
from cockpit.rollouts.answer_scorer import AnswerScorer
from cockpit.rollouts.episode import Episode
from cockpit.rollouts.players import Player, Problem
from cockpit.rollouts.scorer import Scorer
from cockpit.rollouts.scripted_policy import ScriptedPolicy
from cockpit.rollouts.task import REPEATED, Batch, Draw, Policy, Progress

_MOST_FAILED_BATCHES = 3
_FIX = "Its traceback is in the log. If the model is at fault, teach it the format with sft first."


class PromptTask:
    def __init__(
        self,
        job: Job,
        prompts: RowSet,
        player: Player,
        scorer: Scorer,
        eval_scorer: Scorer | None = None,
        note: Callable[[str, str], None] = lambda topic, message: None,
    ) -> None:
        self._job, self._prompts, self._player, self._scorer, self._note = job, prompts, player, scorer, note
        self.notes = prompts.notes | scorer.notes | player.notes
        self.total_steps, self.has_selection = job.steps_for(len(prompts)), prompts.has_selection
        self._columns = [*prompts.columns, *player.columns]
        self._answers = AnswerScorer(
            None, eval_scorer or scorer, self._columns, job.train.batch_size, job.seed, bool(eval_scorer)
        )
        self._failed_batches = _MOST_FAILED_BATCHES - 1  # so that a first one ends the run

    def draw(self, step: int) -> Draw:
        groups, prompts = self._job.groups_per_step, self._prompts
        epoch = {"epoch": step * groups / len(prompts)}
        return Draw(step, prompts.for_step(step, groups), lambda chance: prompts.any_row(chance, step), epoch)

    def key_of(self, problem: Row) -> str:
        return row_key(problem)

    def play(self, policy: Policy, problems: list[Row], seed: int, trainer_state: Any) -> Batch:
        size, keys = self._job.group_size, list(map(row_key, problems))
        rows = [row for row in problems for _ in range(size)]
        asked = [
            Problem(row, self._job.system, digest(seed, index), digest(seed, "start", index // size))
            for index, row in enumerate(rows)
        ]
        episodes = self._player.play(policy, asked, lambda _: None)
        for index, episode in enumerate(episodes):
            episode.group, episode.row = index // size, keys[index // size]
        self._require_some(episodes)
        metrics = self._scorer.score(episodes, rows, self._columns, trainer_state, seed)
        rank_failures_last(episodes)
        return Batch(episodes, metrics | (_means(episodes) if self._job.agent or self._job.tools else {}))

    def record(self, step: int, metrics: dict[str, float]) -> None:
        """The order of the prompts does not depend on how they went."""

    def evaluate(
        self, policy: Policy, progress: Progress, trainer_state: Any, selecting: bool = False
    ) -> list[Episode]:
        rows = self._prompts.selection() if selecting else self._prompts.held_out()
        episodes = self._held_out(policy, rows, progress, trainer_state)
        self._name_errors(episodes)
        return episodes

    def trivial(
        self, after: list[Episode], progress: Progress, trainer_state: Any
    ) -> dict[str, list[Episode]]:
        turns = [episode.turns[-1] for episode in after]
        [(text, _)] = Counter(turn.completion for turn in turns).most_common(1)
        commonest = next(turn for turn in turns if turn.completion == text)
        policy = ScriptedPolicy(lambda messages, row: deepcopy(commonest))
        return {REPEATED: self._held_out(policy, self._prompts.held_out(), progress, trainer_state)}

    def _held_out(self, policy: Policy, rows: list[Row], progress: Progress, state: Any) -> list[Episode]:
        seed, system = self._job.seed, self._job.system
        asked = [Problem(row, system, None, digest(seed, "held out", n)) for n, row in enumerate(rows)]
        return self._answers.scored(
            list(map(rl_question, rows)), self._player.play(policy, asked, progress), state
        )

    def _require_some(self, episodes: list[Episode]) -> None:
        """The model may be at fault for a whole step, but not for step after step."""
        error = self._name_errors(episodes)
        self._failed_batches = self._failed_batches + 1 if all(e.error for e in episodes) else 0
        is_silent = not any(turn.messages for episode in episodes for turn in episode.turns)
        if self._failed_batches >= (1 if is_silent else _MOST_FAILED_BATCHES):
            raise CockpitError(f"Every episode ended in an error. {error}", _FIX * ("raised" in str(error)))

    def _name_errors(self, episodes: list[Episode]) -> str | None:
        for error, _ in Counter(episode.error for episode in episodes if episode.error).most_common(1):
            self._note("errors", f"Some episodes ended in an error. {error}")
            return error
        return None


def row_key(row: Row) -> str:
    return f"{digest(row):x}"


def _means(episodes: Sequence[Episode]) -> dict[str, float]:
    values = defaultdict[str, list[float]](list)
    for episode in episodes:
        own = episode.metrics | {"turns": len(episode.turns), "error_ratio": bool(episode.error)}
        for name, value in own.items():
            values[name].append(value)
    return {name: fmean(some) for name, some in values.items()}
