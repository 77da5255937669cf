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
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.reward_functions import Completions, RewardFunctions, Scores

_WORKERS = 32


class Scorer:
    """A function of one completion runs in workers. Those of a whole batch run here, as they would in TRL."""

    def __init__(self, rewards: Sequence[Reward], is_lagging: bool = False) -> None:
        """With a lag, the others get a worker too: the trainer is using this process's main thread."""
        self._processes = UserProcesses(
            lambda: RewardFunctions(rewards),
            lambda functions: _WORKERS if functions.one_at_a_time else int(is_lagging),
            {"rewards": [reward.model_dump() for reward in rewards]},
        )
        self._rewards, self._is_lagging = self._processes.code.by_name, is_lagging
        self._singles = self._processes.code.one_at_a_time
        self._others = [name for name in self._rewards if name not in self._singles]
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
        """Set each episode's rewards. Returns the metrics that the functions logged."""
        turns = [_without_images(episode.turns[0]) for episode in episodes]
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
        together = self._score_together(whole)
        for future in waiting:
            future.result()
        return self._assign(episodes, together, [singles[index] for index in sorted(singles)])

    def close(self) -> None:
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
