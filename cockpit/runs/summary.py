"""A run at a glance: what `runs`, `show` and the app say about it."""

import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from cockpit.config.algorithms import StoredJob
from cockpit.errors import CockpitError
from cockpit.files import read_json
from cockpit.runs import controls
from cockpit.runs.controls import Control
from cockpit.runs.earlier_results import earlier_results
from cockpit.runs.events import Alert, alerts_in, caption
from cockpit.runs.folder import Run
from cockpit.runs.parent import awaited
from cockpit.runs.records import Record
from cockpit.runs.result import result_lines
from cockpit.runs.stall import stall_of
from cockpit.runs.state import State, Status
from cockpit.runs.stored_result import FinalResult, RunResult

_BARS = "▁▂▃▄▅▆▇█"
_UNDER_WAY = {Control.STOP: "stopping", Control.PAUSE: "pausing", Control.SAVE: "saving"}
_DAMAGE = (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Summary:
    run: Run
    state: State
    created: float | None = None
    job: StoredJob = field(default_factory=StoredJob)
    result: RunResult | None = None
    requests: frozenset[Control] = frozenset()
    events: list[Record] = field(default_factory=list)
    stall: Alert | None = None
    """The stall is seen from outside, so it shows even when the trainer is frozen."""
    is_script: bool = False
    earlier_results: list[Record] = field(default_factory=list)

    @property
    def alerts(self) -> list[Alert]:
        alerts = alerts_in(self.events)
        is_told = any(alert.kind == "stall" and alert.active for alert in alerts)
        return alerts + ([self.stall] if self.stall and not is_told else [])

    @property
    def changes(self) -> list[Record]:
        return [event for event in self.events if event["event"] in ("change", "fork")]

    @property
    def final_result(self) -> FinalResult | None:
        return self.result if self.result and self.result["after"] is not None else None

    @property
    def doing(self) -> str:
        """Return the most telling word: a request under way, else the phase, else the status."""
        under_way = [word for request, word in _UNDER_WAY.items() if request in self.requests]
        return under_way[0] if under_way else self.state.phase or self.state.status

    @property
    def steps(self) -> str:
        return f"{self.state.step}/{self.state.total_steps or '?'}"

    @property
    def scores(self) -> str:
        if not self.result:
            return ""
        before, after = self.result["before"], self.result["after"]
        return f"{float(before):.2f} → " + ("…" if after is None else f"{float(after):.2f}")

    @property
    def earlier_lines(self) -> list[str]:
        return [f"At step {r['step']}: {' '.join(result_lines(r['eval']))}" for r in self.earlier_results]

    def as_json(self) -> Record:
        state = self.state
        earlier = [{"step": r["step"], "time": r["time"]} | r["eval"] for r in self.earlier_results]
        return {
            "name": self.run.name,
            "status": state.status,
            "phase": state.phase,
            "progress": state.progress,
            "step": state.step,
            "total_steps": state.total_steps,
            "seconds_per_step": state.seconds_per_step,
            "pid": state.pid,
            "folder": str(self.run.folder),
            "created": self.created,
            "model": self.job.get("model"),
            "algorithm": self.job.get("algorithm"),
            "checkpoints": list(self.run.checkpoints.complete()),
            "error": state.error,
            "model_step": self.run.final_step() or None,
            "best_checkpoint": self.run.checkpoints.best(),
            "alerts": [asdict(alert) for alert in self.alerts],
            "changes": [event for event in self.changes if event["event"] == "change"],
            "notes": list(state.notes.values()),
            "eval": self.result,
            "earlier_evals": earlier,
        }


def summarize(run: Run) -> Summary:
    """Read a run's summary. A folder that cannot be read shows as failed, so that it hides no other."""
    if not run.folder.exists():
        return Summary(run, State(Status.FAILED, cause="The run has been deleted or renamed."))
    try:
        created, state = run.header()["created"], run.state()
        requests = frozenset(controls.pending(run) if state.status.is_live else ())
        job, result, events = run.job_values(), read_json(run.result_file), list(run.events.read())
        if state.status is Status.QUEUED and (parent := awaited(run)):
            state.activity = f"until {parent} has ended"
        stall, earlier = stall_of(run, state), earlier_results(run, result)
        summary = Summary(run, state, created, job, result, requests, events, stall, run.is_script(), earlier)
        _require_showable(summary)
        return summary
    except CockpitError as error:
        return Summary(run, State(Status.FAILED, cause=error.cause, remedy=error.remedy))
    except _DAMAGE as error:
        return Summary(run, State(Status.FAILED, cause=f"The run folder cannot be read: {error}."))


def glance(run: Run) -> Summary:
    """Read only a run's state and result, which is several times as fast as `summarize`."""
    with suppress(CockpitError, *_DAMAGE):
        summary = Summary(run, run.state(), run.header()["created"], result=read_json(run.result_file))
        _require_showable(summary)
        return summary
    return summarize(run)


def _require_showable(summary: Summary) -> None:
    """Raise here, for one run, whatever a damaged file would raise in a list of all."""
    state = summary.state
    words = [state.activity, summary.job.get("model", ""), *state.notes.values(), *summary.earlier_lines]
    words += [*map(caption, summary.changes), *(result_lines(summary.result) if summary.result else [])]
    words += [word for alert in summary.alerts for word in (alert.kind, alert.message, *alert.remedy)]
    "".join(words + [word for word in (state.cause, state.remedy) if word is not None])  # All must be text.
    figures = (state.total_steps, state.progress, state.seconds_per_step, summary.created)
    sum([state.step, *filter(None, figures)])  # All must be numbers.


def disk_use(run: Run) -> int:
    """Return a run's size in bytes. A file that is linked twice, as the final model is, counts once."""
    sizes = {}
    for folder, _, names in os.walk(run.folder):
        for name in names:
            with suppress(OSError):  # A checkpoint may be pruned meanwhile.
                status = Path(folder, name).lstat()
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def sparkline(run: Run, width: int) -> str:
    """Draw the trend of the reward, or of the loss where there is no reward."""
    records = run.metrics.sample(2 * width)
    values = (record.get("reward", record.get("loss")) for record in records)
    rewards = [value for value in values if isinstance(value, int | float) and abs(value) < 1e300]
    bars = min(width, len(rewards))
    spans = [rewards[len(rewards) * bar // bars : len(rewards) * (bar + 1) // bars] for bar in range(bars)]
    means = [sum(span) / len(span) for span in spans]
    low, high = min(means, default=0), max(means, default=0)
    return "".join(_BARS[round((mean - low) / (high - low or 1) * (len(_BARS) - 1))] for mean in means)
