"""`rl.resample`: groups whose rewards are all equal teach nothing, and are replaced."""

import math
import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import count, islice
from typing import Any

from cockpit.config.job import Job
from cockpit.rollouts.advantages import batch_metrics
from cockpit.rollouts.episode import Episode
from cockpit.rollouts.task import Batch, Draw, Task
from cockpit.runs.digests import digest

BUDGET = 4
"""A step plays at most this many times its own groups."""
_DECAY, _LEAST_CHANCE = 1 / 4, 1 / 16
_DRAWS_FOR_A_NEW_ONE = 64


class Resampler:
    def __init__(self, job: Job, task: Task, streaks: dict[str, int]) -> None:
        self._job, self._task = job, task
        self.streaks = streaks
        """By a problem's key: how many times running it has taught nothing."""

    def collect(self, draw: Draw, seed: int, play: Callable[[list[Any], int], Batch]) -> Batch:
        """Return a step's groups. `play` plays and scores a group for each problem, with a seed."""
        wanted, chance, size = len(draw.problems), random.Random(seed), self._job.rl.generations
        # These are played whatever their past, so their rewards are a fair sample for the charts.
        fair = math.ceil(wanted / 2)
        problems = draw.problems[:fair] + [p for p in draw.problems[fair:] if self._is_due(p, chance)]
        groups: list[tuple[str, list[Episode]]] = []
        metrics: dict[str, float] = {}
        while (useful := sum(_teaches(group) for _, group in groups)) < wanted and len(
            groups
        ) < BUDGET * wanted:
            likely_needed = math.ceil((wanted - useful) * (len(groups) + 1) / (useful + 1))
            keys = {key for key, _ in groups} | set(map(self._task.key_of, problems))
            while len(problems) < min(likely_needed, BUDGET * wanted - len(groups)):
                problems.append(self._another(draw, chance, keys))
            batch = play(problems, digest(seed, len(groups)))
            for index, problem in enumerate(problems):
                groups.append((self._task.key_of(problem), batch.episodes[index * size : (index + 1) * size]))
            metrics, problems = metrics or batch.metrics, []
        trained = _joined(sorted((group for _, group in groups), key=lambda g: not _teaches(g))[:wanted])
        metrics |= draw.metrics | batch_metrics(_joined([group for _, group in groups[:fair]]))
        metrics["frac_reward_zero_std"] = batch_metrics(trained)["frac_reward_zero_std"]
        metrics["resampled_groups"] = len(groups) - wanted
        taught = {key: False for key, _ in groups} | {key: True for key, group in groups if _teaches(group)}
        return Batch(trained, metrics, taught)

    def record(self, batch: Batch) -> None:
        for key, has_taught in batch.taught.items():
            if has_taught:
                self.streaks.pop(key, None)
            else:
                self.streaks[key] = self.streaks.get(key, 0) + 1

    def _is_due(self, problem: Any, chance: random.Random) -> bool:
        return chance.random() < max(_DECAY ** self.streaks.get(self._task.key_of(problem), 0), _LEAST_CHANCE)

    def _another(self, draw: Draw, chance: random.Random, keys: set[str]) -> Any:
        """One that this step has not played, where there are enough."""
        due = (
            problem for problem in (draw.another(chance) for _ in count()) if self._is_due(problem, chance)
        )
        new = (p for p in islice(due, _DRAWS_FOR_A_NEW_ONE) if self._task.key_of(p) not in keys)
        problem = next(new, None) or next(due)
        keys.add(self._task.key_of(problem))
        return problem


def _teaches(episodes: list[Episode]) -> bool:
    """An environment's episodes may be several groups, where they did not begin alike."""
    rewards = defaultdict[int, set[float | None]](set)
    for episode in episodes:
        rewards[episode.group].add(episode.reward)
    return any(len(some - {None}) > 1 for some in rewards.values())


def _joined(played: list[list[Episode]]) -> list[Episode]:
    """With their groups numbered anew."""
    numbers: dict[tuple[int, int], int] = {}
    return [
        replace(episode, group=numbers.setdefault((index, episode.group), len(numbers)))
        for index, episodes in enumerate(played)
        for episode in episodes
    ]
