"""The Monitor's lines of text."""

from typing import TYPE_CHECKING, Any

from textual.app import App
from textual.content import Content
from textual.keys import format_key

from cockpit.config.algorithms import learns_from_rewards
from cockpit.runs.events import LOSS_NEAR_ZERO, Alert, caption
from cockpit.runs.result import is_fit, result_lines
from cockpit.runs.series import History
from cockpit.runs.state import Phase, Status
from cockpit.runs.stored_episode import StoredEpisode, score_of
from cockpit.runs.stored_result import RunResult
from cockpit.runs.summary import Summary
from cockpit.text import duration, number, one_line
from cockpit.ui.pane import MUTED, STATUS_STYLES, styled

if TYPE_CHECKING:
    from cockpit.alerts.remedies import RemedyAction

_LEGEND = "On the charts: • checkpoint, ★ the best, ◆ change, ◇ stage, ! alert, ✗ not finite."
_READINGS = {
    "gpu0_percent": "GPU {:.0f}%",
    "gpu0_memory_gib": "{:.1f} GiB",
    "gpu0_celsius": "{:.0f}°C",
    "gpu0_watts": "{:.0f} W",
    "cpu_percent": "CPU {:.0f}%",
    "ram_gib": "{:.1f} GiB",
}


def status_line(summary: Summary, width: int) -> Content:
    state, style = summary.state, STATUS_STYLES[summary.state.status]
    doing = one_line(f"{summary.doing} {state.activity}", max(width // 3, 12))
    left = styled(
        (one_line(summary.run.name, max(width // 4, 8)), "bold"),
        (f" · {summary.job.get('algorithm', '?')} · ", MUTED),
        (doing, f"bold {style}"),
    )
    figures = [summary.steps]
    share = state.step / (state.total_steps or 1)
    if state.phase is not Phase.TRAINING and state.progress is not None:
        share, figures = state.progress, [f"{state.progress:.0%}"]
    if state.seconds_left is not None and state.seconds_per_step:
        figures += [f"{state.seconds_per_step:.1f} s/step", f"{duration(state.seconds_left)} left"]
    right = "  ".join(figures)
    length = max(min(width - left.cell_length - len(right) - 4, 60), 0)
    done = round(min(share, 1) * length)
    return left + styled("  ", ("█" * done, style), ("░" * (length - done), MUTED), f"  {right}")


def verdict_style(result: RunResult) -> str:
    if result["after"] is None:
        return MUTED
    if result["verdict"] == "worse":
        return "$error"
    return "$success" if is_fit(result) else "$warning"


def remedies(summary: Summary) -> list[tuple[Alert, "RemedyAction"]]:
    """Return the remedies that can be applied now, that of the newest alert first."""
    if not (alerts := [alert for alert in reversed(summary.alerts) if alert.active and alert.remedy]):
        return []
    from cockpit.alerts.remedies import action_of  # with the job schema, which a healthy run does not need

    return [(alert, way) for alert in alerts if (way := action_of(alert, summary))]


def notice_lines(summary: Summary, app: App[Any] | None = None) -> Content:
    """Return the notices, the most important first, as few may fit. With `app`, a remedy names its key."""
    state, lines = summary.state, []
    offered, active = remedies(summary)[:1] if app else [], [a for a in reversed(summary.alerts) if a.active]
    for alert, way in offered:
        from cockpit.alerts.remedies import remedy_words

        key = format_key(app._keymap.get("monitor.remedy", "a").split(",")[0]) if app else ""
        # The remedy comes first, since a long message is cut off.
        lines.append(styled((f"Press {key} to {remedy_words(alert, way)}.", "bold $primary")))
        lines.append(styled((f"! {alert.message}", "$warning")))
    if state.cause and not (offered and offered[0][0].message == state.cause):
        lines.append(styled((f"✗ {state.cause} ", "bold $error"), state.remedy or ""))
    told = {state.cause, *(alert.message for alert, _ in offered)}
    lines += [styled((f"! {alert.message}", "$warning")) for alert in active if alert.message not in told]
    if result := summary.result:
        *verdict, figures = result_lines(result)
        shown = [*(styled((line, verdict_style(result))) for line in verdict), styled((figures, MUTED))]
        lines = shown + lines if verdict and not (state.cause or offered) else lines + shown
    lines += [styled((f"Earlier. {line}", MUTED)) for line in summary.earlier_lines[-1:]]
    lines += [styled((note, MUTED)) for note in state.notes.values()]
    return Content("\n").join(lines)


def history_lines(summary: Summary) -> Content:
    told = [(change["step"], f"◆ {caption(change)}", "$primary") for change in summary.changes]
    for alert in summary.alerts:
        told.append((alert.step, f"! {alert.message}{'' if alert.active else ' (since over)'}", "$warning"))
    lines = [styled((f"step {step}  ", MUTED), (text, style)) for step, text, style in sorted(told)[-200:]]
    notes = [
        summary.state.error,
        *(f"An earlier result. {line}" for line in summary.earlier_lines),
        *summary.state.notes.values(),
        LOSS_NEAR_ZERO if learns_from_rewards(summary.job) else None,
    ]
    events = Content("\n").join(lines) if lines else styled("No alerts and no changes.")
    return Content("\n\n").join([events, *map(styled, filter(None, notes)), styled((_LEGEND, MUTED))])


def machine_line(summary: Summary, history: History) -> Content:
    """Return the latest readings of a live run's first GPU, or of its CPU."""
    latest = {name.removeprefix("system/"): series.latest for name, series in history.items()}
    found = [form.format(latest[name]) for name, form in _READINGS.items() if name in latest]
    return styled((" ".join(found) if summary.state.status is Status.RUNNING else "", MUTED))


def best_and_worst(episodes: list[StoredEpisode], roomy: bool) -> Content:
    scored = [episode for episode in episodes if isinstance(episode.get("reward"), int | float)]
    if not scored:
        return styled(("The best and worst completions of each step appear here.", MUTED))
    lines = []
    for label, pick, style in (("best ", max, "$success"), ("worst", min, "$error")):
        episode = pick(scored, key=score_of)
        said = " → ".join(one_line(turn["completion"]) or "(nothing)" for turn in episode["turns"])
        head = styled((f"{label} {number(score_of(episode)):>6}  ", style), one_line(said, 160))
        asked = one_line(episode.get("subject") or "", 160)
        lines.append(head + styled((f"\n{'':14}{asked}" if roomy else f"  ← {asked}", MUTED)))
    return Content("\n\n" if roomy else "\n").join(lines)
