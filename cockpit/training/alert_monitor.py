"""Raising and clearing a run's alerts: by the rules after each step, and by the clock for a stall."""

import logging
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile

import httpx

from cockpit.alerts.rules import diagnose
from cockpit.alerts.window import MetricWindow
from cockpit.config.settings import setting
from cockpit.errors import CockpitError
from cockpit.runs import events
from cockpit.runs.events import Alert
from cockpit.runs.records import Record
from cockpit.runs.stall import stall_of
from cockpit.text import without_secrets
from cockpit.training.run_logger import RunLogger
from cockpit.training.system_metrics import SystemMetrics
from cockpit.usercode.processes import busy_stack

_QUIET_STEPS_TO_CLEAR = 5
_SECONDS_BETWEEN_LOOKS = 1
_PLACES = {
    "rewards/scorer.py": "a reward function",
    "rollouts/scheduler.py": "an episode",
    "rollouts/prefetching.py": "a wait for rollouts or their rewards",
    "generation/engine.py": "sampling",
    "training/trainer.py": "the update",
    "training/distributed.py": "a wait for the other processes",
}


class AlertMonitor:
    def __init__(self, logger: RunLogger) -> None:
        self._logger = logger
        run = logger.run
        self.window = MetricWindow(run, run.job_values())
        self.system = SystemMetrics(logger.state.gpus)
        self._quiet_steps = {a.kind: 0 for a in events.alerts_in(list(run.events.read())) if a.active}
        """For each standing alert, the number of steps in which its fault has not shown."""

    def recall(self) -> None:
        """Fill the window with the steps up to the checkpoint that were scored like those to come."""
        run = self._logger.run
        step, rescaled = run.checkpoints.last_step(), events.rescaling_steps(run.events.read())
        for record in takewhile(lambda record: record["step"] <= step, run.metrics.read()):
            if record["step"] in rescaled:
                self.window.start_anew()
            self.window.add(record)
        if step + 1 in rescaled:
            self.window.start_anew()

    def observe(self, record: Record) -> None:
        self.window.add(record)
        found = {alert.kind: alert for alert in diagnose(self.window)}
        for kind in self._quiet_steps.keys() - found.keys():
            self._quiet_steps[kind] += 1
            if self._quiet_steps[kind] >= _QUIET_STEPS_TO_CLEAR or kind == "stall":
                self._clear(kind, record["step"])
        for alert in found.values():
            self.tell(alert, record["step"])

    def tell(self, alert: Alert, step: int) -> None:
        """Raise an alert, unless it is already standing."""
        with self._logger.lock:
            is_new = alert.kind not in self._quiet_steps
            self._quiet_steps[alert.kind] = 0
            if not is_new:
                return
            details = {"kind": alert.kind, "message": alert.message, "remedy": alert.remedy}
            events.record(self._logger.run, step, "alert", **details)
        self._logger.log(f"Alert: {alert.message}")
        self.post(alert, step)

    def post(self, alert: Alert, step: int) -> None:
        name, message = self._logger.run.name, without_secrets(alert.message)
        text = f"{name}, step {step}: {message}".replace("<", "‹")  # chat services read <…> as markup
        body = {"text": text, "run": name, "kind": alert.kind, "step": step, "message": message}
        if problem := _call_webhook(body):
            self._logger.log(f"The webhook did not take an alert: {problem}.")

    @contextmanager
    def watching(self) -> Iterator[None]:
        over = threading.Event()
        threading.Thread(target=self._watch, args=[threading.get_ident(), over], daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def _watch(self, trainer: int, over: threading.Event) -> None:
        run, state = self._logger.run, self._logger.state
        while not over.wait(_SECONDS_BETWEEN_LOOKS):
            self.system.read()
            with suppress(OSError):  # the trainer itself reports a full or missing folder
                if "stall" in self._quiet_steps or not stall_of(run, state):
                    continue
                stack = traceback.extract_stack(sys._current_frames()[trainer])
                places = (p for frame in stack[::-1] for file, p in _PLACES.items() if file in frame.filename)
                if alert := stall_of(run, state, next(places, "")):
                    self.tell(alert, alert.step)
                    self._logger.log(f"It is here:\n{''.join(stack.format())}{busy_stack()}")

    def _clear(self, kind: str, step: int) -> None:
        with self._logger.lock:
            del self._quiet_steps[kind]
            events.record(self._logger.run, step, "cleared", kind=kind)


def _call_webhook(message: dict[str, object]) -> str | None:
    """Post to the user's webhook, if there is one, and return what went wrong."""
    logging.getLogger("httpx").setLevel(logging.WARNING)  # the user's code may have turned logging up
    try:
        if url := os.environ.get("COCKPIT_WEBHOOK") or setting("webhook"):
            with httpx.stream("POST", str(url), json=message, timeout=5) as reply:
                return None if reply.is_success else f"it answered {reply.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL, CockpitError) as error:
        return type(error).__name__
    return None
