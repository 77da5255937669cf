"""The process that trains a run, or is rank 0 of several: from its first download to its last state."""

import faulthandler
import os
import shutil
import traceback
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

from cockpit.alerts.rules import not_finite_alert
from cockpit.config.job import Job
from cockpit.config.table import validate
from cockpit.envs.opening import open_pool
from cockpit.errors import NotFinite, Paused, Situation, explain
from cockpit.imports import importing
from cockpit.models.download import fetch
from cockpit.models.hub import check_push
from cockpit.runs import controls
from cockpit.runs.controls import requested_end
from cockpit.runs.events import Alert
from cockpit.runs.folder import Run
from cockpit.runs.signals import exit_process
from cockpit.runs.state import Phase, Status
from cockpit.runs.weights import pin_revision, start_of
from cockpit.training.alert_monitor import AlertMonitor
from cockpit.training.input_tracker import InputTracker
from cockpit.training.requests import exit_status, watch_requests
from cockpit.training.run_logger import RunLogger
from cockpit.training.torchrun import worker_failure
from cockpit.training.unsloth_backend import import_unsloth
from cockpit.usercode.imports import frozen

_IN_A_RUN = Situation(
    advice_on_memory="Use train.gradient_checkpointing, qlora, or a lower train.max_length."
)


def train(logger: RunLogger, alerts: AlertMonitor, only_scores: Status | None) -> Status:
    run = logger.run
    job, start = validate(Job, run.job_values(), run.job_file), start_of(run)
    if job.hub and not only_scores:
        check_push(job.hub.repo)
    logger.enter(Phase.DOWNLOADING, job.model)
    base = fetch(start, logger.progress)
    if not Path(start.base).is_absolute():
        pin_revision(run, base.name)
    logger.enter(Phase.LOADING, "(checking its files)")
    tracker = InputTracker(logger, job, only_scores is not None)
    if not only_scores:
        tracker.record()
    with ExitStack() as stack:
        stack.enter_context(frozen(tracker.imported, run.folder / ".code"))
        env_pool = None
        if job.env:
            logger.enter(Phase.LOADING, "the environment", 0.0)
            env_pool = stack.enter_context(
                open_pool(job.env, run.folder / "server.log", run.environment_file, job.rl)
            )
            logger.log(f"{env_pool.info.description}; up to {env_pool.info.capacity} at once.")
        logger.enter(Phase.LOADING, "the libraries", 0.1)
        with importing():
            if job.backend == "unsloth":
                import_unsloth(job, run.folder)
            from cockpit.training.session import RunSession

        session = RunSession(logger, alerts, tracker, job, base, env_pool, stack)
        return session.score_again(only_scores) if only_scores else session.run()


def train_and_report(logger: RunLogger, only_scores: Status | None = None) -> None:
    """Train, and record how the run ended. With `only_scores` it is only scored, and gets that status."""
    run = logger.run
    if not only_scores:
        run.events.drop_after(run.checkpoints.last_step())  # those steps are about to be repeated
    alerts = AlertMonitor(logger)
    try:
        with alerts.watching():
            logger.end(train(logger, alerts, only_scores))
        run.state_before_eval_file.unlink(missing_ok=True)
    except NotFinite as breakdown:
        alert, step = not_finite_alert(alerts.window, breakdown.cause), run.checkpoints.last_step()
        alerts.tell(alert, max(logger.state.step, step + 1))  # past the checkpoint, so resuming clears it
        kept = f"The checkpoint at step {step} is intact." if step else "There is no checkpoint yet."
        logger.end(
            Status.PAUSED, breakdown.cause, f"{kept} Try: cockpit resume {run.name} {' '.join(alert.remedy)}"
        )
    except Paused as pause:
        if not (asked := requested_end(controls.pending(run))):
            alerts.post(Alert("paused", str(pause)), logger.state.step)
        logger.end(asked or Status.PAUSED, pause.cause, pause.remedy)
    except Exception as error:
        logger.log(traceback.format_exc())
        failure = explain(error, _IN_A_RUN)
        # A shutdown signals a reward's workers too, and the step that fails of that is no fault of the job.
        status = Status.PAUSED if controls.Control.PAUSE in controls.pending(run) else Status.FAILED
        logger.end(status, worker_failure(run) or failure.cause, failure.remedy)
        alerts.post(Alert(status, str(logger.state.error)), logger.state.step)
    finally:
        shutil.rmtree(run.snapshot_folder, ignore_errors=True)  # resuming takes a new one


def run_to_its_end(run: Run, arguments: Sequence[str], pid: int | None) -> NoReturn:
    """`pid` is that of the process which holds the run's lock."""
    faulthandler.enable()  # into the log, where whoever finds the run dead looks for the cause
    os.register_at_fork(after_in_child=faulthandler.disable)
    # These are the names that every supported version takes, and a user can do nothing about them.
    warnings.filterwarnings("ignore", "`(past_key_values|gradient_checkpointing)` is deprecated")
    logger = RunLogger(run, pid=pid)
    # For trl.report_to, whose files would go among the checkpoint drafts and be deleted with them.
    os.environ.setdefault("TENSORBOARD_LOGGING_DIR", str(run.folder / "tensorboard"))
    watch_requests(logger)
    try:
        train_and_report(logger, *map(Status, arguments))
    except Exception:  # such as the run's folder having gone
        logger.log(traceback.format_exc())
    exit_process(exit_status(logger.state.status))
