"""Making a run's checkpoints. One that is sharded is finished in the background."""

import errno
import os
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch.distributed.checkpoint.api import CheckpointException

from cockpit.config.job import Job
from cockpit.runs.state import Phase
from cockpit.training.batches import BatchSource
from cockpit.training.external_loggers import ExternalLoggers
from cockpit.training.input_tracker import InputTracker
from cockpit.training.run_logger import RunLogger
from cockpit.training.trainer import BaseTrainer

_SECONDS_BETWEEN_CHECKPOINTS = 600
_SHARE_FOR_SAVING = 1 / 20
_QUICK_SAVE = 5


@dataclass
class CheckpointSaver:
    job: Job
    logger: RunLogger
    trainer: BaseTrainer
    source: BatchSource
    tracker: InputTracker
    external: ExternalLoggers

    def __post_init__(self) -> None:
        self._checkpoints = self.logger.run.checkpoints
        self._thread = ThreadPoolExecutor(1)
        self._unfinished: Future[int] | None = None
        self._saved = time.monotonic()
        self._seconds_to_save = 0.0

    def is_due(self, step: int) -> bool:
        """A regular save waits while it would take over a twentieth of the run's time, unless it is quick."""
        since, seconds = time.monotonic() - self._saved, self._seconds_to_save
        if since < _SECONDS_BETWEEN_CHECKPOINTS and step % self.job.train.save_every:
            return False
        is_slow = seconds > max(_QUICK_SAVE, _SHARE_FOR_SAVING * (since + seconds))
        if is_slow or not self.wait(max(_QUICK_SAVE - since, 0)):
            told = "Saving a checkpoint is slow, so some regular saves are left out."
            self.logger.note("saving", f"{told} A pause, a stop and the end still save.")
            return False
        return True

    def save(self, **details: Any) -> None:
        """Begin a checkpoint, whose marker gets these details. It is whole once `wait` has returned True."""
        step, began = self.trainer.state.global_step, time.monotonic()
        self.logger.enter(Phase.SAVING, f"checkpoint {step}")
        self.wait()
        self.tracker.record()
        details["inputs"] = self.tracker.current().as_json()
        details["micro_batch_tokens"] = self.trainer.batcher.tokens
        self.logger.run.sync()  # A checkpoint must not outlive the record of the steps before it.
        shutil.rmtree(self._checkpoints.drafts, ignore_errors=True)
        with self._drafting():
            finish = self.trainer.save_checkpoint(draft := self._checkpoints.drafts / f"checkpoint-{step}")
            self.source.save(draft)
        self._unfinished = self._thread.submit(self._publish, step, finish, details)
        if not finish:
            self.wait()
        self._saved = time.monotonic()
        self._seconds_to_save = self._saved - began

    def wait(self, seconds: float | None = None) -> bool:
        """Return whether every checkpoint is whole after that long, or raise what has made one fail."""
        if self._unfinished and wait([self._unfinished], seconds).done:
            written, self._unfinished = self._unfinished, None
            if (step := written.result()) < self.trainer.args.max_steps:
                self.external.push(self._checkpoints.complete()[step], is_final=False)
        return self._unfinished is None

    def _publish(self, step: int, finish: Callable[[], None] | None, details: dict[str, Any]) -> int:
        with self._drafting():
            if finish:
                finish()
            self._checkpoints.publish(step, self.job.train.keep_checkpoints, **details)
        shutil.rmtree(self._checkpoints.drafts, ignore_errors=True)
        return step

    @contextmanager
    def _drafting(self) -> Iterator[None]:
        try:
            yield
        except (Exception, CheckpointException) as error:
            is_full = shutil.disk_usage(self.logger.run.folder).free < 2**20
            shutil.rmtree(self._checkpoints.drafts, ignore_errors=True)
            if is_full:  # torch's error does not name a full disk.
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
            if isinstance(error, CheckpointException):  # It is no Exception, and has each rank's own.
                raise next(iter(error.failures.values()))[0] from error
            raise
