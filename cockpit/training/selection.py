"""Scores in mid-run: they choose the best checkpoint, and end a run that has stopped gaining."""

import math
import time
from collections.abc import Sequence
from statistics import fmean, pstdev

from cockpit.alerts.rules import chosen_collapse
from cockpit.alerts.window import MetricWindow
from cockpit.config.algorithms import LOSSES
from cockpit.rollouts.scheduler import OnProgress
from cockpit.runs.events import rescaling_steps
from cockpit.runs.records import Record
from cockpit.runs.state import Phase
from cockpit.runs.weights import keep_as_model
from cockpit.training.scoring import Scoring

_SHARE_OF_TIME, _SECONDS_ALWAYS_ALLOWED = 0.05, 20
_LEAST_FALL_IN_LOSS = 0.005
_NEW_BEGINNINGS = ("change", "fork", "going on")

Merit = tuple[str, float]
"""The name of the measure that picks the best checkpoint, and its value to maximise."""


class CheckpointSelector:
    def __init__(self, scoring: Scoring) -> None:
        job, source = scoring.job, scoring.source
        self._scoring = scoring
        self._logger = scoring.logger
        self._run = run = scoring.logger.run
        self._job = job
        self._score = source.score
        self._seconds_spent = self._seconds_last = 0.0
        self._first_step = run.checkpoints.last_step()
        self._rated: set[int] = set()
        self._every = job.steps_between_scores(source.total_steps)
        # The user's own test set gives the verdict, and must not also choose the checkpoint.
        self._selects_on_held_out = bool(self._every) and (source.has_selection or not job.eval.source)
        self._keeps_best = bool(job.train.early_stop and self._every and source.has_selection)

    def during(self, step: int) -> dict[str, float]:
        """Return the held-out metrics of a step, or none if it is not one to score."""
        if not self._every or step % self._every or not self._has_time(step):
            return {}
        self._logger.update(activity="(scoring)")
        began = time.monotonic()
        self._scoring.sample()
        metrics = self._metrics()
        self._rated.add(step)
        self._seconds_last = time.monotonic() - began
        self._seconds_spent += self._seconds_last
        return metrics

    def merit(self, window: MetricWindow) -> Merit | None:
        if chosen_collapse(window):
            return None
        if self._selects_on_held_out and self._scoring.source.has_held_out:
            return self._held_out_merit(window.latest)
        name, sign = ("reward", 1) if self._job.entry.learns_from_rewards else ("loss", -1)
        values = window.recent(name, 5)
        if not values:
            return None
        return f"{name} {self._scoring.metric_digest()} {window.latest.get('stage')}", sign * fmean(values)

    def is_best(self, window: MetricWindow) -> bool:
        if not (merit := self.merit(window)):
            return False
        (measure, value), best = merit, self._run.checkpoints.best_by_measure()
        return measure not in best or value > best[measure][0]

    def has_stopped_gaining(self) -> bool:
        """Only the scores since the user last changed the run, or had it go on, count against it."""
        if not (self._keeps_best and self._job.train.early_stop):
            return False
        events = list(self._run.events.read())
        records = self._run.metrics.read(max(rescaling_steps(events), default=0))
        scored = [record for record in records if f"eval_{self._score}" in record]
        began = max((event["step"] for event in events if event["event"] in _NEW_BEGINNINGS), default=0)
        count = scores_without_gain(scored, self._score)
        if min(count, sum(record["step"] > began for record in scored)) < self._job.train.early_stop:
            return False
        since = scored[-count - 1]["step"]
        told = f"It ended early: the held-out {self._score} has not improved since step {since}."
        self._logger.note("early stop", told)
        return True

    def keep_model(self) -> int:
        """Save the run's model, and return its step. The trainer must have the last checkpoint."""
        run, last = self._run, self._scoring.trainer.state.global_step

        def keep_best_so_far() -> int:
            self._logger.enter(Phase.SAVING, "the model")
            keep_as_model(run, step := self._best_of(last) if self._keeps_best else last)
            return step

        step = keep_best_so_far()  # The run may be ended while its last checkpoint is scored.
        if (self._keeps_best or not self._job.eval.verdict) and last not in self._rated:
            self._logger.enter(Phase.EVALUATING, "the last checkpoint", 0.0)
            self.rate()
            step = keep_best_so_far()
        if step < last:
            self._logger.note("model", f"Its model is the checkpoint of step {step}, which scored best.")
        return step

    def rate(self) -> None:
        """Give the checkpoint that the trainer has its merit, unless that was scored in mid-run."""
        step = self._scoring.trainer.state.global_step
        if self._selects_on_held_out and self._scoring.source.has_held_out and step not in self._rated:
            self._run.checkpoints.amend(
                step, merit=self._held_out_merit(self._metrics(self._logger.progress))
            )
            self._rated.add(step)

    def _best_of(self, last: int) -> int:
        """The last checkpoint has had the most training, so another's lead must be more than noise."""
        checkpoints = self._run.checkpoints
        best = checkpoints.best() or last
        if not (own := checkpoints.marker(last).get("merit")) or self._score in LOSSES:
            return best
        scores = [e.reward for e in self._scoring.episodes(selecting=True) if e.reward is not None]
        standard_error = pstdev(scores) / math.sqrt(len(scores))
        return best if checkpoints.marker(best)["merit"][1] - own[1] > standard_error else last

    def _metrics(self, progress: OnProgress | None = None) -> dict[str, float]:
        scoring = self._scoring
        scores = [e.reward for e in scoring.episodes(progress, selecting=True) if e.reward is not None]
        if not scores:
            return {}
        return {f"eval_{self._score}": fmean(scores)} | scoring.source.other_metrics(scoring.trainer)

    def _held_out_merit(self, metrics: dict[str, float]) -> Merit | None:
        """Of two equal accuracies, that with the lower loss is better."""
        score = metrics.get(f"eval_{self._score}", math.nan)
        value = -score if self._score in LOSSES else score - 1e-9 * metrics.get("eval_loss", 0)
        return (f"held out {self._scoring.metric_digest()}", value) if math.isfinite(value) else None

    def _has_time(self, step: int) -> bool:
        """By default, scores in mid-run get a share of the time, spread evenly over the run."""
        steps, pace = step - self._first_step, self._logger.state.seconds_per_step or 0
        allowed = max(_SHARE_OF_TIME * steps * pace, _SECONDS_ALWAYS_ALLOWED)
        is_wanted = self._job.eval.every is not None or step == self._scoring.trainer.args.max_steps
        # Scores that choose the run's model are never skipped, or it would depend on the machine's pace.
        if is_wanted or self._keeps_best or self._seconds_spent + self._seconds_last <= allowed:
            return True
        self._logger.note(
            "scoring", "Some scores in mid-run were skipped, to save time. eval.every sets them."
        )
        return False


def scores_without_gain(scored: Sequence[Record], score: str) -> int:
    """Return how many of the latest records have neither a new highest score nor a clearly lower loss.

    An accuracy on few rows moves in steps, so a falling loss counts as a gain too.
    """
    highest, lowest, count = -math.inf, math.inf, -1
    for record in scored:
        if score in LOSSES:
            value, loss = -math.inf, float(record[f"eval_{score}"])
        else:
            value, loss = float(record[f"eval_{score}"]), float(record.get("eval_loss", math.inf))
        has_fallen = loss < lowest - _LEAST_FALL_IN_LOSS
        count = 0 if value > highest or has_fallen else count + 1
        highest, lowest = max(highest, value), loss if has_fallen else lowest
    return max(count, 0)
