"""Scoring episodes with a job's rewards, side by side where that cannot change a score."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from statistics import fmean
from typing import Any

from cockpit.config.job import Reward
from cockpit.config.paths import split_function
from cockpit.data.rows import Row
from cockpit.data.seeds import digest
from cockpit.data.user_processes import UserProcesses
from cockpit.rewards.catalog import check_reward
from cockpit.rewards.judge import Judge
from cockpit.rewards.reward_model import RewardModel
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.model_rewards import ClassifierReward, Hooks, JudgeReward
from cockpit.rollouts.reward_functions import Completions, RewardFunctions, Scores

_WORKERS = 32


class Scorer:
    """A function of one completion runs in workers. Those of a whole batch run here, as they would in TRL."""

    def __init__(
        self, rewards: Sequence[Reward], is_lagging: bool = False, hooks: Hooks | None = None
    ) -> None:
        """With a lag, the others get a worker too: the trainer is using this process's main thread."""
        self._processes = UserProcesses(
            lambda: RewardFunctions(rewards),
            lambda functions: _WORKERS if functions.one_at_a_time else int(is_lagging),
            {"rewards": [reward.model_dump() for reward in rewards]},
        )
        self._rewards, self._is_lagging = self._processes.code.by_name, is_lagging
        self._singles = self._processes.code.one_at_a_time
        self._models: dict[str, JudgeReward | ClassifierReward] = {}
        for name, reward in self._rewards.items():
            if isinstance(options := check_reward(reward), Judge):
                self._models[name] = JudgeReward(name, options, hooks or Hooks())
            elif isinstance(options, RewardModel):
                self._models[name] = ClassifierReward(name, reward.use, options)
        self._others = [name for name in self._rewards if name not in (*self._singles, *self._models)]
        self._threads, self._has_scored = ThreadPoolExecutor(_WORKERS), False

    @property
    def notes(self) -> dict[str, str]:
        reason = self._processes.why_alone
        return {"turns": f"The rewards' calls take turns, because {reason}."} if reason else {}

    def require_columns(self, columns: list[str]) -> None:
        self._processes.code.require_columns(columns)

    def score(
        self, episodes: list[Episode], rows: list[Row], columns: list[str], trainer_state: Any, seed: int = 0
    ) -> dict[str, float]:
        """Add to each episode's rewards, unless it has an error. Returns the metrics that were logged."""
        rows = [
            row | episode.columns for row, episode in zip(rows, episodes, strict=True) if not episode.error
        ]
        if not (episodes := [episode for episode in episodes if not episode.error]):
            return {}
        turns, groups = [_without_images(e.final) for e in episodes], [episode.group for episode in episodes]
        asking = [self._threads.submit(model.score, turns, rows, groups) for model in self._models.values()]
        whole = Completions(turns, rows, columns, trainer_state, seed)
        each = [
            replace(whole, turns=[turn], rows=[row], seed=digest(seed, index))
            for index, (turn, row) in enumerate(zip(turns, rows, strict=True))
            if self._singles
        ]
        singles: dict[int, Scores] = {}

        def score_singles(indices: Sequence[int]) -> None:
            for index in indices:
                call = RewardFunctions.score, self._singles, each[index]
                singles[index] = self._processes.call(index % _WORKERS, *call)

        if each and not self._has_scored:
            score_singles([0])
            self._processes.limit_to_what_fits()
            self._has_scored = True
        rest = range(len(singles), len(each))
        if self._processes.is_concurrent:
            waiting = [
                self._threads.submit(score_singles, rest[first::_WORKERS]) for first in range(_WORKERS)
            ]
        else:
            score_singles(rest)
            waiting = []
        together = self._score_together(whole) + [future.result() for future in asking]
        for future in waiting:
            future.result()
        return self._assign(episodes, together, [singles[index] for index in sorted(singles)])

    def close(self) -> None:
        for model in self._models.values():
            model.close()
        self._processes.close()

    def _score_together(self, whole: Completions) -> list[Scores]:
        processes, score = self._processes, RewardFunctions.score
        if not self._is_lagging:
            return [score(processes.code, self._others, whole)]
        users = [name for name in self._others if split_function(self._rewards[name].use)]
        builtins = [name for name in self._others if name not in users]
        # `math` limits its time by a signal, so it needs a main thread even if the user's code cannot move.
        scores = [processes.call_in_worker(_WORKERS + 1, score, builtins, whole)] if builtins else []
        return scores + ([processes.call(_WORKERS, score, users, whole)] if users else [])

    def _assign(
        self, episodes: list[Episode], together: list[Scores], singles: list[Scores]
    ) -> dict[str, float]:
        for index, episode in enumerate(episodes):
            sources = [(scores, index) for scores in together] + [
                (one, 0) for one in singles[index : index + 1]
            ]
            found = {name: values[at] for scores, at in sources for name, values in scores.by_reward.items()}
            episode.rewards = {
                "agent/" * (name in found) + name: part for name, part in episode.rewards.items()
            }
            episode.columns = {}
            for name, reward in self._rewards.items():
                episode.rewards[name] = score = found[name]
                if score is not None:
                    episode.reward = (episode.reward or 0.0) + reward.weight * score
            for scores, at in sources:
                episode.extra |= scores.extras[at]
        logged = defaultdict[str, list[float]](list)
        for scores in together + singles:
            for name, numbers in scores.logged.items():
                logged[name] += numbers
        return {name: fmean(numbers) for name, numbers in logged.items()}


def _without_images(turn: Turn) -> Turn:
    """No reward reads their tensors, which would be sent to a worker."""
    light = copy(turn)
    light.image_inputs = {}
    return light
