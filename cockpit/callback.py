"""For your own script: `Trainer(..., callbacks=[CockpitCallback()])` makes it appear as a run."""

import atexit
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from cockpit.config.algorithms import ALGORITHMS, StoredJob
from cockpit.config.jobfile import as_toml
from cockpit.files import write_atomically
from cockpit.launch import queue
from cockpit.runs import controls, heartbeat, lock, store
from cockpit.runs.state import Phase, State, Status
from cockpit.text import one_line
from cockpit.training.alert_monitor import AlertMonitor
from cockpit.training.run_logger import RunLogger
from cockpit.training.step_logging import record_episodes, record_step
from cockpit.training.trl_completions import TrlCompletions

_RL_SETTINGS = {"beta": "beta", "temperature": "temperature", "generations": "num_generations"}


class CockpitCallback(TrainerCallback):
    def __init__(self, name: str | None = None) -> None:
        """A name that is taken gets a number. Without one, the run is called after the script."""
        self._name = name
        self._open: ExitStack | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if not state.is_world_process_zero:
            return
        self._end(Status.INTERRUPTED)  # An earlier train() may have raised, and left its run open.
        is_free = self._name is not None and store.run_named(self._name) is None
        run = store.create_run(self._name if is_free else None, self._name or Path(sys.argv[0]).stem)
        self._open = ExitStack()
        self._ending = Status.FINISHED
        self._open.enter_context(lock.hold(run.folder))
        self._open.callback(heartbeat.keep_beating(run.folder).set)
        write_atomically(run.job_file, as_toml(dict(_job_values(args, model))))
        run.write_state(State(step=state.global_step, total_steps=state.max_steps, gpus=_gpus(args)))
        store.announce(run, script=True)
        devices = _gpus(args) or [queue.CPU]
        queue.join(queue.Ticket(run.name, devices, len(devices), held=devices))
        self._logger = RunLogger(run, self._open.enter_context(run.log_file.open("a", encoding="utf-8")))
        self._logger.enter(Phase.TRAINING)
        self._alerts = AlertMonitor(self._logger)
        self._open.enter_context(self._alerts.watching())
        self._start_time = time.monotonic()
        self._first_step = state.global_step
        self._completions = TrlCompletions.of_caller()
        atexit.register(self._exiting)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        requests = controls.pending(self._logger.run) if self._open else set()
        if self._open:
            self._logger.update(step=state.global_step, progress=state.global_step / state.max_steps)
            controls.clear(self._logger.run, *requests)
            if self._completions:
                record_episodes(self._logger.run, state.global_step, self._completions.take())
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            shared = [requests]
            torch.distributed.broadcast_object_list(shared)  # Every rank must stop, or none.
            requests = shared[0]
        control.should_save |= bool(requests)
        if ending := controls.requested_end(requests):
            self._ending = ending
            control.should_training_stop = True

    def on_prediction_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._open:
            self._logger.update()  # A long evaluation must not look like a stall.

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._open and self._completions:
            self._completions.take()  # An evaluation's completions belong to no step, so they are dropped.

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if self._open and "train_runtime" not in logs:
            metrics = {name: value for name, value in logs.items() if isinstance(value, int | float)}
            pace = (time.monotonic() - self._start_time) / max(state.global_step - self._first_step, 1)
            record_step(self._logger, self._alerts, state.global_step, metrics, pace)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._open:
            self._end(self._ending)

    def _exiting(self) -> None:
        error = getattr(sys, "last_value", None)
        cause = one_line(f"The script raised {error!r}." if error else "The script ended while training.")
        self._end(Status.FAILED, cause)

    def _end(self, status: Status, cause: str | None = None) -> None:
        if self._open:
            self._logger.end(status, cause)
            self._open.close()
            self._open = None


def _job_values(args: Any, model: Any) -> StoredJob:
    """Return a job with only a few chosen settings, because the arguments may hold a token."""
    algorithm = type(args).__name__.removesuffix("Config").lower()
    has_rewards = algorithm in ALGORITHMS and ALGORITHMS[algorithm].learns_from_rewards
    train = {"steps": args.max_steps} if args.max_steps > 0 else {"epochs": args.num_train_epochs}
    train |= {"learning_rate": args.learning_rate, "precision": "fp16" if args.fp16 else "auto"}
    masks_truncated = getattr(args, "mask_truncated_completions", False)
    return {
        "model": getattr(getattr(model, "config", None), "name_or_path", "") or type(model).__name__,
        "algorithm": algorithm if algorithm in ALGORITHMS else "script",
        "seed": args.seed,
        "train": train,
        "rl": {key: getattr(args, name) for key, name in _RL_SETTINGS.items()} if has_rewards else {},
        "trl": {"mask_truncated_completions": True} if masks_truncated else {},
    }


def _gpus(args: Any) -> list[str]:
    return [f"GPU-{torch.cuda.get_device_properties(args.device).uuid}"] if args.device.type == "cuda" else []
