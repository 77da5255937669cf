"""What happened to a run besides its steps: changes of settings, alerts, and its forking."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from cockpit.runs.folder import Run
from cockpit.runs.records import Record
from cockpit.text import number

LOSS_NEAR_ZERO = (
    "A loss near 0 is normal in RL, and so is one that rises: advantages average to 0 within a group, which "
    "leaves mostly the KL term. The gradient is not 0. Judge the run by its reward."
)
_SHORT_NAMES = {"train.learning_rate": "lr", "rl.beta": "KL weight", "preference.beta": "beta"}


@dataclass
class Alert:
    kind: str
    message: str
    """The message gives the evidence, and advice where there is no remedy to apply."""
    remedy: list[str] = field(default_factory=list)
    """The remedy is assignments such as rl.temperature=1.1, or one request: pause or stop."""
    step: int = 0
    time: float = 0.0
    active: bool = True


def record(run: Run, step: int, event: str, **details: Any) -> None:
    run.events.append([{"step": step, "time": time.time(), "event": event, **details}])


def alerts_in(events: list[Record]) -> list[Alert]:
    alerts, latest = list[Alert](), dict[str, Alert]()
    for event in events:
        if event["event"] in ("alert", "cleared") and (earlier := latest.pop(event["kind"], None)):
            earlier.active = False
        if event["event"] == "alert":
            alerts.append(Alert(*(event[key] for key in ("kind", "message", "remedy", "step", "time"))))
            latest[event["kind"]] = alerts[-1]
    return alerts


def rescaling_steps(events: Iterable[Record]) -> set[int]:
    """Return the steps at which rewards or losses change meaning. Nothing is averaged across them."""
    steps = set()
    for event in (e for e in events if e["event"] == "change" and not e.get("rescored")):
        if "files" in event or event["key"].endswith(".weight"):
            steps.add(event["step"])
        elif event["key"].startswith(("rewards", "env.score", "env.penalty")):
            steps.add(event["step"] + 1)  # A fork's own settings are recorded at its checkpoint.
    return steps


def last_rescaling(events: Iterable[Record], step: int) -> int:
    """Return the last of the rescaling steps up to `step`, or 0 if there is none."""
    return max((start for start in rescaling_steps(events) if start <= step), default=0)


def short_name(key: str) -> str:
    return _SHORT_NAMES.get(key) or key.removeprefix("rl.").removeprefix("train.")


def caption(event: Record) -> str:
    """Describe a change or a fork in a few words."""
    if event["event"] == "fork":
        return f"forked from {event['parent']}"
    if "files" in event:
        names = [file.rpartition("/")[2] for file in event["files"][:2]]
        shown = ", ".join([*names, "…"] if len(event["files"]) > 2 else names)
        what = {"model": "the base model", "images": "the images"}.get(event["key"], shown)
        return f"{what} changed; scored again" if event["rescored"] else f"{what} changed"
    return f"{short_name(event['key'])} {_setting(event['old'])} → {_setting(event['new'])}"


def _setting(value: object) -> str:
    if value is None:
        return "default"
    return number(value) if isinstance(value, float) else str(value)
