"""Playing a run's held-out problems with its model, and telling when two scores are comparable."""

from functools import cached_property

from transformers import set_seed

from cockpit.config.env import Env
from cockpit.config.job import Job
from cockpit.config.paths import split_function
from cockpit.config.table import Trait, keys_with
from cockpit.rewards.builtin import Rule
from cockpit.rewards.catalog import check_reward
from cockpit.rollouts.episode import Episode
from cockpit.rollouts.scheduler import OnProgress
from cockpit.runs.digests import derived_seed, digest
from cockpit.runs.inputs import code_files
from cockpit.training.batches import BatchSource
from cockpit.training.run_logger import RunLogger
from cockpit.training.step_logging import record_episodes
from cockpit.training.trainer import BaseTrainer

_SCORING_VERSION = 2
"""Raise it when the same replies would score otherwise, so that a resumed run scores its start again."""


class Scoring:
    def __init__(
        self, logger: RunLogger, job: Job, trainer: BaseTrainer, source: BatchSource, version: str | None
    ) -> None:
        self.logger = logger
        self.job = job
        self.trainer = trainer
        self.source = source
        self._inputs_version = version
        self._played: dict[tuple[int, bool], list[Episode]] = {}

    def episodes(self, progress: OnProgress | None = None, selecting: bool = False) -> list[Episode]:
        """Return the held-out episodes of the trainer's model as it is now, without playing them twice."""
        step, selecting = self.trainer.state.global_step, selecting and self.source.has_selection
        if (step, selecting) not in self._played:
            set_seed(derived_seed(self.job.seed, "evaluation"))
            progress = progress or (lambda _: self.logger.update())
            self._played = {key: episodes for key, episodes in self._played.items() if key[0] >= step}
            self._played[step, selecting] = self.source.evaluate(self.trainer, progress, selecting)
        return self._played[step, selecting]

    def sample(self) -> None:
        """Record the model's answers to a few prompts, where the steps have no episodes of their own."""
        run, step = self.logger.run, self.trainer.state.global_step
        if not (self.job.is_rl or run.rollouts.at(step)):
            record_episodes(run, step, self.source.samples(self.trainer))

    def metric_digest(self) -> str:
        """Return a digest of the scoring. Scores can be compared only while it stays the same."""
        job = self.job.as_values()
        resumable = keys_with(Env, Trait.RESUMABLE)
        env = {key: value for key, value in job.get("env", {}).items() if key not in resumable}
        lengths = self.job.eval.max_new_tokens or self.job.rl.max_new_tokens, self.job.eval.max_turns
        rewards = job["eval"].get("rewards") or job.get("rewards") or self.source.answer_kind
        return f"{digest(self.scorer_digest, rewards, env, lengths, job['seed']):x}"

    @cached_property
    def scorer_digest(self) -> str:
        env = self.job.env
        code = [file.read_bytes().hex() for file in code_files(self.job)]
        return f"{digest(_SCORING_VERSION, code, env and env.url, *filter(None, [self._inputs_version])):x}"

    @property
    def may_change_unseen(self) -> bool:
        """Whether the same replies could score otherwise, as by the user's code or another model."""
        job = self.job
        has_models = job.teacher or not all(
            isinstance(check_reward(one), Rule) for one in job.all_rewards if not split_function(one.use)
        )
        return bool(job.env or code_files(job) or has_models)
