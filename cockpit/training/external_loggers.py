"""Where a job has asked for its metrics and its model to go, besides the run folder."""

from pathlib import Path

from cockpit.config.job import Job
from cockpit.errors import CockpitError
from cockpit.models.hub import push_folder
from cockpit.runs.checkpoints import step_of
from cockpit.runs.state import Phase
from cockpit.runs.weights import TRAINING_STATE
from cockpit.training.run_logger import RunLogger


class ExternalLoggers:
    def __init__(self, job: Job, logger: RunLogger, first_step: int) -> None:
        self._hub = job.hub
        self._logger = logger
        self._board = None
        if job.train.tensorboard:
            from tensorboardX import SummaryWriter

            self._board = SummaryWriter(str(logger.run.folder / "tensorboard"), purge_step=first_step)

    def record(self, step: int, metrics: dict[str, float]) -> None:
        if self._board:
            for name, value in metrics.items():
                self._board.add_scalar(name, value, step)

    def close(self) -> None:
        if self._board:
            self._board.close()

    def push(self, folder: Path, is_final: bool) -> None:
        """Push a model to the Hub if the job asks for it. A failure is noted, and the run goes on."""
        hub, step = self._hub, step_of(folder)
        if hub is None or not (is_final or hub.when == "save"):
            return
        self._logger.enter(Phase.UPLOADING, f"to {hub.repo}")
        private_files = [*TRAINING_STATE, "README.md", "trainer_state.json", "checkpoint.json"]
        try:
            url = push_folder(
                folder, hub.repo, private=hub.private, message=f"Step {step}", ignore=private_files
            )
            self._logger.note("hub", f"Pushed step {step} to {url}.")
        except CockpitError as error:
            self._logger.note("hub", f"Step {step} was not pushed, but is saved in the run. {error}")
