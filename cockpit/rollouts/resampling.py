"""`rl.resample`: groups whose rewards are all equal teach nothing, and are replaced."""

import math
import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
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


@dataclass(eq=False)
class Resampler:
    job: Job
    task: Task
    streaks: dict[str, int]
    """How many times running each problem has taught nothing, by the problem's key."""

    def collect(self, draw: Draw, seed: int, play: Callable[[list[Any], int], Batch]) -> Batch:
        """Return a step's groups. `play` plays and scores a group for each problem, with a seed."""
        wanted, size = len(draw.problems), self.job.rl.generations
        budget = BUDGET * wanted
        chance = random.Random(seed)
        # These are played whatever their past, so their rewards are a fair sample for the charts.
        fair = math.ceil(wanted / 2)
        problems = draw.problems[:fair] + [p for p in draw.problems[fair:] if self._is_due(p, chance)]
        groups: list[tuple[str, list[Episode]]] = []
        metrics: dict[str, float] = {}
        while (useful := sum(_teaches(group) for _, group in groups)) < wanted and len(groups) < budget:
            likely_needed = math.ceil((wanted - useful) * (len(groups) + 1) / (useful + 1))
            keys = {key for key, _ in groups} | set(map(self.task.key_of, problems))
            while len(problems) < min(likely_needed, budget - len(groups)):
                problems.append(self._another(draw, chance, keys))
            batch = play(problems, digest(seed, len(groups)))
            for index, problem in enumerate(problems):
                groups.append((self.task.key_of(problem), batch.episodes[index * size : (index + 1) * size]))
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
        return chance.random() < max(_DECAY ** self.streaks.get(self.task.key_of(problem), 0), _LEAST_CHANCE)

    def _another(self, draw: Draw, chance: random.Random, keys: set[str]) -> Any:
        """Draw a problem that this step has not played, where there are enough."""
        drawn = (draw.another(chance) for _ in count())
        due = (problem for problem in drawn if self._is_due(problem, chance))
        new = (p for p in islice(due, _DRAWS_FOR_A_NEW_ONE) if self.task.key_of(p) not in keys)
        problem = next(new, None) or next(due)
        keys.add(self.task.key_of(problem))
        return problem


def _teaches(episodes: list[Episode]) -> bool:
    """Return whether rewards differ in a group. Episodes that did not begin alike are several groups."""
    rewards = defaultdict[int, set[float | None]](set)
    for episode in episodes:
        rewards[episode.group].add(episode.reward)
    return any(len(some - {None}) > 1 for some in rewards.values())


def _joined(played: list[list[Episode]]) -> list[Episode]:
    """Return all the episodes in one list, with their groups numbered anew."""
    numbers: dict[tuple[int, int], int] = {}
    return [
        replace(episode, group=numbers.setdefault((index, episode.group), len(numbers)))
        for index, episodes in enumerate(played)
        for episode in episodes
    ]
