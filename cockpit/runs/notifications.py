"""What happened while nobody was looking."""

from bisect import bisect_left
from contextlib import suppress

from cockpit.home import home
from cockpit.runs import store
from cockpit.runs.events import last_rescaling
from cockpit.runs.summary import Summary, summarize
from cockpit.text import counted, number

_MOST_RUNS = 5


def last_seen() -> float | None:
    with suppress(OSError):
        return (home() / ".seen").stat().st_mtime
    return None


def mark_seen() -> None:
    with suppress(OSError):  # The home may be read-only, or not made yet.
        (home() / ".seen").touch()


def news_since(since: float) -> list[str]:
    """Return a line for each run whose state has changed since that time."""
    moved = [r for r in store.all_runs() if r.state_file.exists() and r.state_file.stat().st_mtime > since]
    lines = [line for run in moved[:_MOST_RUNS] if (line := _news(summarize(run), since))]
    return lines + ([f"And {counted(len(moved) - _MOST_RUNS, 'other run')}."] if moved[_MOST_RUNS:] else [])


def _news(summary: Summary, since: float) -> str:
    state, metrics, told = summary.state, summary.run.metrics, []

    def is_new(step: int) -> bool:
        return next(metrics.read(step), {}).get("time", since + 1) > since

    then, now = metrics.before(bisect_left(range(state.step + 1), True, key=is_new)), metrics.last()
    if now and now != then:
        told.append(f"went from step {then['step'] if then else 0} to {now['step']}")
        then = then or next(metrics.read())
        name = "reward" if "reward" in now else "loss"
        if name in then and name in now and last_rescaling(summary.events, now["step"]) <= then["step"]:
            told.append(f"{name} {number(float(then[name]))} → {number(float(now[name]))}")
    if not state.status.is_live:
        told.append(f"{state.status}, held out {summary.scores}" if summary.result else state.status)
    sentences = [f"{summary.run.name} {', '.join(told)}."] if told else []
    sentences += [alert.message for alert in summary.alerts if alert.time > since][-2:]
    return " ".join(dict.fromkeys(sentences + ([state.cause] if state.cause else [])))
