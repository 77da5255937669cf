"""One start of a run on rank 0, from loaded libraries to a saved and scored model."""

import platform
import time
from contextlib import ExitStack, closing, suppress
from importlib.metadata import version
from pathlib import Path

import torch

from cockpit.config.job import Job
from cockpit.envs.pool import EnvPool
from cockpit.errors import NotFinite
from cockpit.files import read_json, write_json
from cockpit.models.precision import device
from cockpit.runs.earlier_results import keep_final_checkpoint, keep_result
from cockpit.runs.state import Phase, Status
from cockpit.runs.weights import start_of
from cockpit.training import distributed
from cockpit.training.alert_monitor import AlertMonitor
from cockpit.training.assembly import build_trainer, load_chat
from cockpit.training.batches import RowSource
from cockpit.training.callback import RunCallback
from cockpit.training.evaluation import Evaluator
from cockpit.training.external_loggers import ExternalLoggers
from cockpit.training.input_tracker import InputTracker
from cockpit.training.run_logger import RunLogger
from cockpit.training.saving import CheckpointSaver
from cockpit.training.scoring import Scoring
from cockpit.training.selection import CheckpointSelector
from cockpit.training.sources import batch_source
from cockpit.training.steering import Steering
from cockpit.training.supervised import DpoTrainer
from cockpit.training.torchrun import rendezvous_folder
from cockpit.training.vllm_policy import vllm_generator
from cockpit.usercode import processes

_LIBRARIES = ("training-cockpit", "torch", "transformers", "trl", "peft", "accelerate", "datasets")


class RunSession:
    def __init__(
        self,
        logger: RunLogger,
        alerts: AlertMonitor,
        tracker: InputTracker,
        job: Job,
        base: Path,
        env_pool: EnvPool | None,
        stack: ExitStack,
    ) -> None:
        """Load the data and the model. `stack` closes the processes and servers that this starts."""
        self._alerts = alerts
        self._tracker = tracker
        self._logger = logger
        self._run = logger.run
        self._job = job
        logger.enter(Phase.LOADING, "the data", 0.4)
        start = start_of(self._run)
        self._base = base
        chat = load_chat(job, start, base)
        self._source = source = batch_source(job, logger, chat, env_pool, stack)
        logger.update(total_steps=source.total_steps)
        for topic, message in source.notes.items():
            logger.note(topic, message)
        if job.nodes > 1:
            logger.enter(Phase.LOADING, "(waiting for the other nodes)", 0.6)
        if job.world_size > 1:
            distributed.init(rendezvous_folder(self._run) / "store")
        distributed.from_rank_0((source.total_steps, chat.tokenizer.chat_template, chat.tokens_in_data))
        logger.enter(Phase.LOADING, "the model", 0.7)
        self._trainer = trainer = build_trainer(
            job, start, base, self._run.checkpoints, chat, source.total_steps, logger.note, source
        )
        if job.rl.vllm:
            logger.enter(Phase.LOADING, "vLLM", 0.8)
            generator = vllm_generator(job, trainer.policy, base, self._run, logger.state.gpus)
            trainer.policy.generator = stack.enter_context(closing(generator))
        if isinstance(trainer, DpoTrainer) and isinstance(source, RowSource) and trainer.precompute_ref_logps:
            logger.enter(Phase.LOADING, "the reference's log-probabilities", 0.0)
            for pairs in filter(None, source.all_examples(logger.progress)):
                trainer.precompute(pairs)
        self._scoring = Scoring(logger, job, trainer, source, tracker.version)
        self._selector = CheckpointSelector(self._scoring)
        self._evaluator = Evaluator(
            self._scoring, self._selector, [self._start_identity(), tracker.current().images]
        )
        self._external = ExternalLoggers(job, logger, self._run.checkpoints.last_step() + 1)
        self._record_versions()

    def run(self) -> Status:
        run = self._run
        step = run.checkpoints.last_step()
        self._tracker.record()
        keep_result(run)
        if self._job.eval.verdict:
            self._evaluator.borrow_start()
            if not (self._trainer.keeps_start or self._evaluator.has_start):
                self._evaluator.score_start()
        if step < self._source.total_steps and not run.checkpoints.marker(step).get("ends_early"):
            self._source.prepare(self._trainer, self._logger, self._start_identity())
            keep_final_checkpoint(run)
            status = self._train(step)
            processes.ending.forget()  # A request to end must not interrupt the final scoring.
        else:
            self._restore(step)
            status = Status.FINISHED
        if status is not Status.PAUSED:
            self._finish()
        distributed.dismiss_workers()
        return status

    def score_again(self, ending: Status) -> Status:
        keep_result(self._run)
        self._evaluator.score_both(lambda: self._restore(self._run.final_step()))
        self._tracker.record()
        distributed.dismiss_workers()
        return ending

    def _start_identity(self) -> object:
        """Name the starting weights. Those linked into the run have no digests, so the run names them."""
        is_linked = self._base.is_relative_to(self._run.folder)
        place = self._run.header()["created"] if is_linked else str(self._base)
        return [place, self._tracker.current().model, self._job.tuning == "qlora"]

    def _finish(self) -> None:
        """Save the run's model, and score it beside its start."""
        run, trainer, step = self._run, self._trainer, self._selector.keep_model()
        self._external.push(run.model_folder, is_final=True)
        if not self._job.eval.verdict:
            return
        if trainer.keeps_start and not self._evaluator.has_start:
            trainer.restore_start()
            trainer.state.global_step = 0
            self._evaluator.score_start()
        if trainer.state.global_step != step:
            self._restore(step)
        self._evaluator.score_end()

    def _restore(self, step: int) -> None:
        self._trainer.restore(self._run.checkpoints.complete()[step])
        self._trainer.state.global_step = step

    def _train(self, step: int) -> Status:
        run, job, logger = self._run, self._job, self._logger
        for history in (run.metrics, run.extremes, run.rollouts, run.row_losses):
            history.drop_after(step)
        self._evaluator.forget_end()
        for topic in ("early stop", "model"):
            logger.state.notes.pop(topic, None)
        if not step:
            self._scoring.sample()
        steering = Steering(logger, job, self._trainer)
        saver = CheckpointSaver(job, logger, self._trainer, self._source, self._tracker, self._external)
        callback = RunCallback(
            job,
            logger,
            self._alerts,
            self._source,
            self._evaluator,
            self._selector,
            steering,
            self._external,
            saver,
        )
        self._alerts.recall()
        # It comes first, so that the loggers of trl.report_to get the held-out scores that it adds.
        self._trainer.callback_handler.callbacks.insert(0, callback)
        logger.enter(Phase.TRAINING, progress=step / self._source.total_steps)
        try:
            self._trainer.train_from(run.checkpoints.complete().get(step))
        except NotFinite:
            raise
        except Exception:
            # A step that failed before its update has harmed nothing, so the steps before it are kept.
            # Under FSDP a save would wait for processes that are stuck in that step.
            is_recorded = logger.state.step == self._trainer.state.global_step > run.checkpoints.last_step()
            if callback.weights_are_sound and is_recorded and not job.fsdp:
                with suppress(Exception):  # the first failure is the one to report
                    callback.checkpoint(requested=False)
            raise
        finally:
            with suppress(Exception):  # Only after a failure can a checkpoint still be unfinished.
                saver.wait()
            self._source.stop(self._trainer)
            self._external.close()
        return callback.ending

    def _record_versions(self) -> None:
        """Add an entry for this start of the run to versions.json."""
        file, job = self._run.folder / "versions.json", self._job
        uses_unsloth = job.backend == "unsloth"
        entry = {
            "time": time.time(),
            "step": self._run.checkpoints.last_step(),
            "device": torch.cuda.get_device_name() if device().type == "cuda" else "cpu",
            "processes": job.world_size,
            "precision": job.train.precision,
            "micro_batch_tokens": self._trainer.batcher.tokens,
            "backend": "unsloth" if uses_unsloth else "transformers",
            "backend_reason": "Unsloth has not passed on a GPU yet"
            if job.backend == "auto"
            else "the job asks for it",
            "python": platform.python_version(),
        }
        self._logger.log(f"Backend {entry['backend']}: {entry['backend_reason']}.")
        names = (*_LIBRARIES, "unsloth") if uses_unsloth else _LIBRARIES
        write_json(file, [*(read_json(file) or []), entry | {name: version(name) for name in names}])
