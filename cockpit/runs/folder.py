"""The layout of one run's folder."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import cast

from cockpit.config.algorithms import StoredJob
from cockpit.errors import CockpitError, InputError
from cockpit.files import read_json, read_toml, write_json
from cockpit.runs import heartbeat, lock
from cockpit.runs.checkpoints import Checkpoints
from cockpit.runs.crash import crash_in_log
from cockpit.runs.records import Record, Records
from cockpit.runs.state import State, Status
from cockpit.runs.stored_episode import StoredEpisode

FORMAT = 1
UNFINISHED_EVAL = "unfinished eval"
"""The topic of a note."""


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def header_file(self) -> Path:
        return self.folder / "run.json"

    @property
    def job_file(self) -> Path:
        return self.folder / "job.toml"

    @property
    def log_file(self) -> Path:
        return self.folder / "train.log"

    @property
    def result_file(self) -> Path:
        return self.folder / "result.json"

    @property
    def inputs_file(self) -> Path:
        return self.folder / "inputs.json"

    @property
    def parent_file(self) -> Path:
        return self.folder / "parent.json"

    @property
    def state_before_eval_file(self) -> Path:
        return self.folder / "state-before-eval.json"

    @property
    def environment_file(self) -> Path:
        return self.folder / "environment.json"

    @property
    def snapshot_folder(self) -> Path:
        return self.folder / "queued-data"

    @property
    def model_folder(self) -> Path:
        return self.folder / "model"

    @property
    def metrics(self) -> Records[Record]:
        return Records(self.folder / "metrics.jsonl")

    @property
    def rollouts(self) -> Records[StoredEpisode]:
        return Records(self.folder / "rollouts.jsonl")

    @property
    def extremes(self) -> Records[Record]:
        return Records(self.folder / "extremes.jsonl")

    @property
    def events(self) -> Records[Record]:
        return Records(self.folder / "events.jsonl")

    @property
    def results(self) -> Records[Record]:
        return Records(self.folder / "results.jsonl")

    @property
    def state_file(self) -> Path:
        return self.folder / "state.json"

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder / "checkpoints")

    def evaluation_file(self, moment: str) -> Path:
        return self.folder / f"eval-{moment}.json"

    def header(self) -> Record:
        with self._reading(self.header_file):
            header = json.loads(self.header_file.read_bytes())
            if header["format"] > FORMAT:
                raise CockpitError(f"{self.name} was written by a newer cockpit.", "Upgrade to open it.")
            return header | {"created": float(header["created"]), "directory": str(header["directory"])}

    def is_script(self) -> bool:
        """Whether the user's own script trains it, through the public callback."""
        return self.header().get("script", False)

    def require_own_trainer(self) -> None:
        if self.is_script():
            raise InputError(
                f"{self.name} is trained by a script of yours, which keeps its settings and weights."
            )

    def job_values(self) -> StoredJob:
        return cast(StoredJob, read_toml(self.job_file))

    def sync(self) -> None:
        for records in (self.metrics, self.rollouts, self.events, self.extremes):
            if records.path.exists():
                with records.path.open("rb") as file:
                    os.fsync(file.fileno())

    def is_alive(self) -> bool:
        is_locked = lock.is_held(self.folder)
        return is_locked or self._is_alive_elsewhere(trusts_lock=is_locked is not None)

    @contextmanager
    def held(self, remedy: str) -> Iterator[int]:
        """As `lock.hold`, unless the run is alive on any host."""
        if self._is_alive_elsewhere(trusts_lock=lock.is_held(self.folder) is not None):
            raise InputError(f"{self.name} is running.", remedy)
        with lock.hold(self.folder, remedy) as descriptor:
            yield descriptor

    def _is_alive_elsewhere(self, trusts_lock: bool) -> bool:
        with suppress(CockpitError):
            return heartbeat.is_fresh(self.folder, trusts_lock) and self.written_state().status.is_live
        return False

    def written_state(self) -> State:
        with self._reading(self.state_file):
            return State(**(read_json(self.state_file) or {}))

    def write_state(self, state: State) -> None:
        write_json(self.state_file, asdict(state))

    def state(self) -> State:
        """The written state, corrected by the lock: a killed trainer had no chance to say so."""
        was_alive = self.is_alive()
        state = self.written_state()
        if was_alive or self.is_alive():
            if not state.status.is_live:
                state.status = Status.RUNNING  # it holds its device until it has exited
            return state
        if state.status is Status.QUEUED:
            state.status, state.cause = Status.INTERRUPTED, "It was killed while it waited in the queue."
            state.remedy = "Resume the run to queue it again."
        elif state.status.is_live and (crash := self.crash()):
            state.status, state.cause, state.remedy = Status.FAILED, crash.cause, crash.remedy
        elif state.status.is_live:
            state.status = Status.INTERRUPTED
            state.cause = "The trainer was killed, by a signal, a restart or a lack of memory."
            state.remedy = "Resume the run to continue from its last checkpoint."
        state.pid = state.phase = state.progress = None
        state.activity = ""
        with self._reading(self.state_before_eval_file):
            if not (earlier := read_json(self.state_before_eval_file)):
                return state
            note = f"The last evaluation did not finish. {state.cause or f'It was {state.status}.'}"
            return replace(State(**earlier), notes=earlier["notes"] | {UNFINISHED_EVAL: note})

    def crash(self) -> CockpitError | None:
        with suppress(OSError, CockpitError):
            return crash_in_log(self.log_file, self.job_values())
        return None

    @contextmanager
    def _reading(self, file: Path) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise CockpitError(f"{self.name} has been deleted or renamed.") from error
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
            raise CockpitError(f"The run folder cannot be read: {file} is damaged.") from error
