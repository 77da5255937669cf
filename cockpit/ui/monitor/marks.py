"""What is marked on a run's charts."""

from cockpit.runs.events import caption
from cockpit.runs.series import History
from cockpit.runs.summary import Summary
from cockpit.ui.charts.chart import Mark


def marks_of(summary: Summary, history: History, checkpoints: list[int], best: int | None) -> list[Mark]:
    """Of two in one column, the later in this list is drawn."""
    return [
        *(Mark(step, "•", "checkpoint", "muted") for step in checkpoints if step != best),
        *([Mark(best, "★", "best checkpoint", "muted")] if best else []),
        *(Mark(step, "◇", label, "primary") for step, label in history.stage_marks()),
        *(Mark(change["step"], "◆", caption(change), "primary") for change in summary.changes),
        *(Mark(alert.step, "!", alert.message) for alert in summary.alerts),
    ]
