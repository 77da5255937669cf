"""Scoring episodes with a job's rewards, side by side where that cannot change a score."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from functools import partial
from statistics import fmean
from types import SimpleNamespace
from typing import Any

from cockpit.config.job import Reward, Rl
from cockpit.config.paths import split_function
from cockpit.data.rows import Row
from cockpit.data.seeds import digest
from cockpit.data.user_processes import HOST, UserProcesses
from cockpit.rewards.catalog import chart_names, check_reward
from cockpit.rewards.judge import Judge
from cockpit.rewards.reward_model import RewardModel
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.model_rewards import ClassifierReward, Hooks, JudgeReward
from cockpit.rollouts.outages import BackOff
from cockpit.rollouts.reward_functions import Completions, RewardFunctions, Scores

_WORKERS = 32


class Scorer:
    """Functions of one completion run in workers. Those of a whole batch share one process, as in TRL."""

    def __init__(self, rewards: Sequence[Reward], rl: Rl | None = None, hooks: Hooks | None = None) -> None:
        self._rl, self._hooks = rl or Rl(), hooks or Hooks()
        self._rewards = dict(zip(chart_names(rewards), rewards, strict=True))
        self._processes = UserProcesses(
            partial(RewardFunctions, rewards, self._rl.timeout),
            _WORKERS if any(split_function(reward.use) for reward in rewards) else 0,
            {"rewards": [reward.model_dump() for reward in rewards]},
            self._rl.timeout,
        )
        self._singles: list[str] = self._processes.read("one_at_a_time")
        self._models: dict[str, JudgeReward | ClassifierReward] = {}
        for name, reward in self._rewards.items():
            if isinstance(options := check_reward(reward), Judge):
                self._models[name] = JudgeReward(name, options, self._hooks)
            elif isinstance(options, RewardModel):
                self._models[name] = ClassifierReward(name, reward.use, options)
        self._others = [name for name in self._rewards if name not in (*self._singles, *self._models)]
        self._threads, self._has_scored = ThreadPoolExecutor(_WORKERS), False

    @property
    def notes(self) -> dict[str, str]:
        reason = self._singles and self._processes.why_alone
        return {"turns": f"The rewards' calls take turns, because {reason}."} if reason else {}

    def require_columns(self, columns: list[str]) -> None:
        self._processes.call(HOST, RewardFunctions.require_columns, columns)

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
        # A worker would have to import transformers, and so torch, to open the state itself.
        whole = Completions(
            turns, rows, columns, trainer_state and SimpleNamespace(**vars(trainer_state)), seed
        )
        each = [
            replace(whole, turns=[turn], rows=[row], seed=digest(seed, index))
            for index, (turn, row) in enumerate(zip(turns, rows, strict=True))
            if self._singles
        ]
        singles: dict[int, Scores] = {}

        def score_singles(indices: Sequence[int]) -> None:
            for index in indices:
                singles[index] = self._call(index % _WORKERS, self._singles, each[index])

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
        together = [self._call(HOST, self._others, whole), *(future.result() for future in asking)]
        for future in waiting:
            future.result()
        return self._assign(episodes, together, [singles[index] for index in sorted(singles)])

    def close(self) -> None:
        for model in self._models.values():
            model.close()
        self._processes.close()

    def _call(self, slot: int, names: list[str], given: Completions) -> Scores:
        attempt = partial(self._processes.call, slot, RewardFunctions.score, names, given)
        return BackOff(self._rl.patience, self._hooks.wait).retrying(attempt)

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
