"""Applying an alert's remedy."""

from enum import Enum, auto

from cockpit.config.values import get_value, is_steered, parse_assignment
from cockpit.runs.events import Alert, short_name
from cockpit.runs.state import Status
from cockpit.runs.summary import Summary
from cockpit.text import number


class RemedyAction(Enum):
    REQUEST = auto()
    SET = auto()
    RESUME = auto()
    FORK = auto()


def action_of(alert: Alert, summary: Summary) -> RemedyAction | None:
    """Return how to apply an alert's remedy, or None if it has none, was applied or comes too late."""
    status = summary.state.status
    if not (alert.active and alert.remedy):
        return None
    if "=" not in alert.remedy[0]:
        return RemedyAction.REQUEST if status.is_live and not summary.requests else None
    changes = dict(map(parse_assignment, alert.remedy))
    changed_since = {event.get("key") for event in summary.changes if event["time"] > alert.time}
    if any(get_value(summary.job, key) == value or key in changed_since for key, value in changes.items()):
        return None
    if summary.is_script:
        return None
    if "train.precision" in changes and not status.is_live:
        return RemedyAction.RESUME
    if not all(map(is_steered, changes)) or status is Status.FINISHED:
        return RemedyAction.FORK
    return RemedyAction.SET if status.is_live else RemedyAction.RESUME


def remedy_words(alert: Alert, way: RemedyAction) -> str:
    if way is RemedyAction.REQUEST:
        return alert.remedy[0]
    changes = ", ".join(
        f"{short_name(key)} {value if isinstance(value, str) else number(value)}"
        for key, value in map(parse_assignment, alert.remedy)
    )
    return f"set {changes}" if way is RemedyAction.SET else f"{way.name.lower()} with {changes}"


def fork_step(summary: Summary) -> int:
    """Return the step to fork from. A finished run has no steps left, so its fork starts over."""
    return 0 if summary.state.status is Status.FINISHED else summary.run.checkpoints.last_step()


def alert_line(alert: Alert, summary: Summary) -> str:
    """Word an alert, with its remedy as a command."""
    way, name = action_of(alert, summary), summary.run.name
    line = f"Step {alert.step}{'' if alert.active else ', since over'}: {alert.message}"
    if way is RemedyAction.REQUEST:
        return f"{line} Try: cockpit {alert.remedy[0]} {name}"
    step = f" --step {fork_step(summary)}" if way is RemedyAction.FORK else ""
    return f"{line} Try: cockpit {way.name.lower()} {name}{step} {' '.join(alert.remedy)}" if way else line
