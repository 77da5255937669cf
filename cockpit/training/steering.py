"""Bringing changes to the run's job file into the trainer, between steps."""

from cockpit.config.job import Job
from cockpit.config.values import steered_values
from cockpit.runs import events
from cockpit.runs.steering import steer
from cockpit.training.run_logger import RunLogger
from cockpit.training.trainer import BaseTrainer


class Steering:
    def __init__(self, logger: RunLogger, job: Job, trainer: BaseTrainer) -> None:
        self._logger = logger
        self._run = logger.run
        self._trainer = trainer
        self._wanted = steered_values(job.as_values()) | {"train.steps": trainer.args.max_steps}
        self._applied = self._wanted
        checkpoints = self._run.checkpoints
        self.in_effect = checkpoints.marker(checkpoints.last_step()).get("settings", self._wanted)
        """The settings of the last step. A resumed run records anew the changes since its checkpoint."""
        self._text = b""

    def wanted(self) -> dict[str, float]:
        if (text := self._run.job_file.read_bytes()) != self._text:
            self._wanted = self._wanted | steered_values(self._run.job_values())
            self._text = text
        return self._wanted

    def apply(self, step: int) -> list[str]:
        """Apply the wanted settings just before `step`, and return the keys that have changed."""
        wanted = self.wanted()
        if wanted.get("rl.beta") and not self._applied["rl.beta"] and not self._trainer.make_reference():
            self._logger.note("beta", "The KL weight stays 0: a copy of the starting model does not fit.")
            steer(self._run, ["rl.beta=0.0"])
            wanted = self.wanted()
        if wanted != self._applied:
            self._trainer.steer(wanted)
            self._logger.update(total_steps=wanted["train.steps"])
        changed = [key for key, value in wanted.items() if self.in_effect.get(key, value) != value]
        for key in changed:
            change = {"key": key, "old": self.in_effect[key], "new": wanted[key]}
            events.record(self._run, step, "change", **change)
            self._logger.log(f"From step {step}: {events.caption(change | {'event': 'change'})}.")
        if any(key.startswith("rewards.") for key in changed):
            self._logger.note(
                "weights",
                f"The reward's scale changed with its weights at step {step}. Charts show each step as it "
                "was scored; the held-out result uses the new weights at both ends.",
            )
        self._applied = self.in_effect = wanted
        return changed
