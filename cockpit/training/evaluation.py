"""Scoring the held-out set before, during and after training."""

import math
import time
from collections.abc import Callable
from functools import cached_property
from statistics import fmean
from typing import Any

from transformers import set_seed

from cockpit.alerts.rules import chosen_collapse
from cockpit.alerts.window import MetricWindow
from cockpit.config.algorithms import LOSSES
from cockpit.config.env import Env
from cockpit.config.job import Job
from cockpit.config.paths import split_function
from cockpit.config.table import Trait, keys_with
from cockpit.evaluation.run_result import general_result, result_of
from cockpit.files import read_json, write_json
from cockpit.rewards.builtin import Rule
from cockpit.rewards.catalog import chart_names, check_reward
from cockpit.rollouts.episode import Episode
from cockpit.rollouts.scheduler import OnProgress
from cockpit.runs.digests import derived_seed, digest
from cockpit.runs.inputs import code_files
from cockpit.runs.records import jsonable
from cockpit.runs.result import forgetting, result_lines
from cockpit.runs.state import Phase
from cockpit.runs.stored_episode import StoredEpisode
from cockpit.training.answering import general_replies
from cockpit.training.batches import BatchSource
from cockpit.training.run_logger import RunLogger
from cockpit.training.step_logging import record_episodes
from cockpit.training.trainer import BaseTrainer

_SCORING_VERSION = 2
"""Raise it when the same replies would score otherwise, so that a resumed run scores its start again."""
_SCORES_PER_RUN, _FEWEST_STEPS_BETWEEN = 5, 5
_SHARE_OF_TIME, _SECONDS_ALWAYS_ALLOWED = 0.05, 20


class Evaluator:
    def __init__(
        self, logger: RunLogger, job: Job, trainer: BaseTrainer, source: BatchSource, version: str | None
    ) -> None:
        self._logger = logger
        self._run = logger.run
        self._job = job
        self._trainer = trainer
        self._source = source
        self._inputs_version = version
        self._score = source.score
        self._played: dict[tuple[int, bool], list[Episode]] = {}
        self._seconds_spent = self._seconds_last = 0.0
        self._first_step = self._run.checkpoints.last_step()
        usual = max(source.total_steps // _SCORES_PER_RUN, _FEWEST_STEPS_BETWEEN)
        self._every = (0 if job.env else usual) if job.eval.every is None else job.eval.every
        # The user's own test set gives the verdict, and must not also choose the checkpoint.
        self._selects_on_held_out = bool(self._every) and (source.has_selection or not job.eval.source)

    @property
    def has_start(self) -> bool:
        """Whether the starting model has scores that still hold."""
        is_same = read_json(self._run.evaluation_file("judge")) == self._scorer_digest
        return is_same and not self._may_score_otherwise

    def score_start(self) -> None:
        """Score the trainer's model, which must have the weights that the run started from."""
        scorer_digest = read_json(self._run.evaluation_file("judge"))  # This file holds the scoring's digest.
        earlier = read_json(self._run.evaluation_file("before"))
        scores = self._start_scores()
        if scorer_digest and (
            scorer_digest != self._scorer_digest or _scored_otherwise(earlier or [], scores["before"])
        ):
            self._logger.note("judge", "What does the scoring has changed, so the start was scored again.")
        self._store(scores)

    def during(self, step: int) -> dict[str, float]:
        if not self._every or step % self._every or not self._has_time(step):
            return {}
        self._logger.update(activity="(scoring)")
        began = time.monotonic()
        self._played.clear()
        self.sample(step)
        metrics = self._selection_metrics(step)
        self._seconds_last = time.monotonic() - began
        self._seconds_spent += self._seconds_last
        return metrics

    def sample(self, step: int) -> None:
        if not (self._job.is_rl or self._run.rollouts.at(step)):
            record_episodes(self._run, step, self._source.samples(self._trainer))

    def best_metric(self, window: MetricWindow) -> tuple[str, float] | None:
        """Return the name of the measure that picks the best checkpoint, and its value to maximise."""
        if chosen_collapse(window):
            return None
        if self._selects_on_held_out and self._source.has_held_out:
            return self._held_out_metric(window.latest)
        name, sign = ("reward", 1) if self._job.entry.learns_from_rewards else ("loss", -1)
        values = window.recent(name, 5)
        if not values:
            return None
        return f"{name} {self._metric_digest()} {window.latest.get('stage')}", sign * fmean(values)

    def is_best(self, window: MetricWindow) -> bool:
        if not (best_metric := self.best_metric(window)):
            return False
        (measure, value), best = best_metric, self._run.checkpoints.best_by_measure()
        return measure not in best or value > best[measure][0]

    def score_end(self) -> None:
        self._store(self._end_scores(read_json(self._run.evaluation_file("general-before"))))
        if result := read_json(self._run.result_file):
            self._logger.log(" ".join(result_lines(result)))

    def score_both(self, restore_checkpoint: Callable[[], None]) -> None:
        """Nothing is written until both ends are scored, so a failure leaves the earlier result whole."""
        start = self._start_scores()
        restore_checkpoint()
        self._store(start | self._end_scores(start["general-before"]))

    def forget_end(self) -> None:
        """Delete the scores from after training, and write the result again without them."""
        self._store({})

    def _start_scores(self) -> dict[str, Any]:
        self._logger.enter(Phase.EVALUATING, "before training", 0.0)
        scores: dict[str, Any] = {"before": _records(self._at(0, self._logger.progress))}
        if self._score != "loss" and not self._job.is_rl:
            self._logger.enter(Phase.EVALUATING, "the rivals", 0.0)
        rivals = self._source.rivals(self._trainer, self._logger.progress)
        scores["rivals"] = {name: _records(episodes, with_prompts=False) for name, episodes in rivals.items()}
        return scores | {"general-before": self._general(None), "judge": self._scorer_digest}

    def _end_scores(self, general_start: list[StoredEpisode] | None) -> dict[str, Any]:
        step, source = self._trainer.state.global_step, self._source
        self._logger.enter(Phase.EVALUATING, "after training", 0.0)
        metrics = self._selection_metrics(step, self._logger.progress) if self._every else {}
        episodes = self._at(step, self._logger.progress)
        self.sample(step)
        trivial = source.trivial(self._trainer, episodes, self._logger.progress) if episodes else {}
        if episodes and self._selects_on_held_out:
            self._run.checkpoints.amend(step, merit=self._held_out_metric(metrics))
        return {
            "after": _records(episodes),
            "trivial": {name: _records(some) for name, some in trivial.items()},
            "general-after": self._general(general_start) if general_start else [],
        }

    def _general(self, start: list[StoredEpisode] | None) -> list[StoredEpisode]:
        is_wanted = self._job.eval.general and self._job.eval.examples != 0
        return general_replies(self._trainer, start) if is_wanted else []

    def _has_time(self, step: int) -> bool:
        """By default, scores in mid-run get a share of the time, spread evenly over the run."""
        steps, pace = step - self._first_step, self._logger.state.seconds_per_step or 0
        allowed = max(_SHARE_OF_TIME * steps * pace, _SECONDS_ALWAYS_ALLOWED)
        is_wanted = self._job.eval.every is not None or step == self._trainer.args.max_steps
        if is_wanted or self._seconds_spent + self._seconds_last <= allowed:
            return True
        self._logger.note(
            "scoring", "Some scores in mid-run were skipped, to save time. eval.every sets them."
        )
        return False

    def _store(self, scores: dict[str, Any]) -> None:
        """Write each moment's scores and the result, after deleting earlier scores of the end."""
        with self._logger.lock:  # a request to pause must not end the process half-way through
            for moment in ("after", "trivial", "general-after"):
                self._run.evaluation_file(moment).unlink(missing_ok=True)
            for moment, records in scores.items():
                write_json(self._run.evaluation_file(moment), records)
            self._write_result()

    def _at(self, step: int, progress: OnProgress | None = None, selecting: bool = False) -> list[Episode]:
        """Return the held-out episodes of a step, without playing them twice."""
        selecting = selecting and self._source.has_selection
        if (step, selecting) not in self._played:
            set_seed(derived_seed(self._job.seed, "evaluation"))
            progress = progress or (lambda _: self._logger.update())
            self._played[step, selecting] = self._source.evaluate(self._trainer, progress, selecting)
        return self._played[step, selecting]

    def _selection_metrics(self, step: int, progress: OnProgress | None = None) -> dict[str, float]:
        mean = _mean(self._at(step, progress, selecting=True))
        if mean is None:
            return {}
        return {f"eval_{self._score}": mean} | self._source.other_metrics(self._trainer)

    def _held_out_metric(self, metrics: dict[str, float]) -> tuple[str, float] | None:
        """Of two equal accuracies, that with the lower loss is better."""
        score = metrics.get(f"eval_{self._score}", math.nan)
        value = -score if self._score in LOSSES else score - 1e-9 * metrics.get("eval_loss", 0)
        return (f"held out {self._metric_digest()}", value) if math.isfinite(value) else None

    def _reweigh_start(self) -> None:
        """The reward weights may have been steered, and both ends must be scored by the same."""
        file, rewards = self._run.evaluation_file("before"), self._job.rewards
        weights = {name: reward.weight for name, reward in zip(chart_names(rewards), rewards, strict=True)}
        if weights and not self._job.eval.rewards and (records := read_json(file)):
            for record in (record for record in records if "error" not in record):
                parts = record["rewards"].items()
                scores = [weights.get(name, 1) * part for name, part in parts if part is not None]
                record["reward"] = sum(scores) if scores else None
            write_json(file, records)

    def _write_result(self) -> None:
        self._reweigh_start()
        source = self._source
        result = result_of(self._run, self._score, source.answer_kind, source.classes)
        if result is None and (loss := forgetting(general_result(self._run, source.classes))):
            self._logger.note("forgetting", loss)
        if result is None and read_json(self._run.evaluation_file("before")):
            self._logger.note(
                "evaluation", "Evaluation is skipped: fewer than two held-out examples have a score."
            )
        if result and result.get("degenerated"):
            self._run.checkpoints.amend(self._run.checkpoints.last_step(), merit=None)
        write_json(self._run.result_file, result)

    def _metric_digest(self) -> str:
        """Return a digest of the scoring. Scores can be compared only while it stays the same."""
        job = self._job.as_values()
        resumable = keys_with(Env, Trait.RESUMABLE)
        env = {key: value for key, value in job.get("env", {}).items() if key not in resumable}
        lengths = self._job.eval.max_new_tokens or self._job.rl.max_new_tokens, self._job.eval.max_turns
        rewards = job["eval"].get("rewards") or job.get("rewards") or self._source.answer_kind
        return f"{digest(self._scorer_digest, rewards, env, lengths, job['seed']):x}"

    @property
    def _may_score_otherwise(self) -> bool:
        """Whether the scoring can change unseen, as the user's code, a server or another model can."""
        job = self._job
        has_models = job.teacher or not all(
            isinstance(check_reward(one), Rule) for one in job.all_rewards if not split_function(one.use)
        )
        return bool(job.env or code_files(job) or has_models)

    @cached_property
    def _scorer_digest(self) -> str:
        env = self._job.env
        code = [file.read_bytes().hex() for file in code_files(self._job)]
        return f"{digest(_SCORING_VERSION, code, env and env.url, *filter(None, [self._inputs_version])):x}"


def _mean(episodes: list[Episode]) -> float | None:
    scores = [episode.reward for episode in episodes if episode.reward is not None]
    return fmean(scores) if scores else None


def _scored_otherwise(earlier: list[StoredEpisode], now: list[StoredEpisode]) -> bool:
    """Whether the same replies to the same prompts have earned something else."""

    def said(episode: StoredEpisode) -> object:
        return [(turn["prompt"], turn["completion"]) for turn in episode["turns"]]

    return any(
        said(a) == said(b) and a["rewards"] != b["rewards"] for a, b in zip(earlier, now, strict=False)
    )


def _records(episodes: list[Episode], with_prompts: bool = True) -> list[StoredEpisode]:
    records = [episode.as_record(with_messages=with_prompts) for episode in episodes]
    if not with_prompts:
        for record in records[1:]:  # The first prompt shows the examples that all of them repeat.
            record["turns"][0]["prompt"] = ""
    return jsonable(records)
