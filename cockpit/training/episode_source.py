"""The batches of reinforcement learning: a task's episodes, sampled by the model being trained."""

from copy import copy
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from cockpit.config.job import Job
from cockpit.files import read_json, write_json
from cockpit.rollouts.episode import Episode
from cockpit.rollouts.prefetching import Collect, Prefetcher
from cockpit.rollouts.resampling import Resampler
from cockpit.rollouts.task import Progress, Task
from cockpit.runs.weights import RESAMPLING_FILE
from cockpit.training.batches import BatchSource
from cockpit.training.trainer import BaseTrainer, Metrics


class EpisodeSource(BatchSource):
    def __init__(self, job: Job, task: Task, checkpoint: Path | None) -> None:
        self._job, self.task, self.total_steps, self.notes = job, task, task.total_steps, task.notes
        self.episodes: list[Episode] = []
        self.score, self.has_selection = "reward", task.has_selection
        self._resampler = Resampler(job, task, (checkpoint and read_json(checkpoint / RESAMPLING_FILE)) or {})
        self._prefetcher = Prefetcher(job.rl.lag)
        self._settings: object = None

    def draw(self, trainer: BaseTrainer, step: int) -> tuple[list[Any], Metrics]:
        def plan(ahead: int) -> Collect:
            state = copy(trainer.state) if self._job.rl.lag else trainer.state
            state.global_step = ahead - 1
            return partial(self._resampler.collect, self.task.draw(ahead), trainer_state=state)

        settings = self._job.rl.temperature, [reward.weight for reward in self._job.rewards]
        if settings != self._settings:  # steering holds from its step on, so what ran ahead is played again
            self.stop(trainer)
            self._settings = settings
        with trainer.policy.generator.serving(step - 1):
            batch = self._prefetcher.batch(trainer.policy, step, trainer.args.max_steps, plan)
        self._resampler.record(batch)
        self.task.record(step, batch.metrics)
        self.episodes = batch.episodes
        if self._job.rl.lag:
            versions = (turn.version or 0 for episode in batch.episodes for turn in episode.turns)
            batch.metrics["policy_lag"] = step - 1 - fmean(versions)
        return batch.episodes, batch.metrics

    def evaluate(self, trainer: BaseTrainer, progress: Progress, selecting: bool) -> list[Episode]:
        with trainer.policy.generator.serving(trainer.state.global_step):
            self._prefetcher.finish(trainer.policy)
            return self.task.evaluate(trainer.policy, progress, trainer.state, selecting)

    def trivial(
        self, trainer: BaseTrainer, after: list[Episode], progress: Progress
    ) -> dict[str, list[Episode]]:
        return self.task.trivial(after, progress, trainer.state)

    def samples(self, trainer: BaseTrainer) -> list[Episode]:
        return []

    def save(self, checkpoint: Path) -> None:
        if self._job.rl.resample:
            write_json(checkpoint / RESAMPLING_FILE, self._resampler.streaks)

    def stop(self, trainer: BaseTrainer) -> None:
        self._prefetcher.discard(trainer.policy.generator.cancel)
