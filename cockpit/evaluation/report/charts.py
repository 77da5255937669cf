"""The report's PNG charts."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean, median

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cockpit.evaluation.report.evidence import Evidence
from cockpit.text import one_line

_COLOURS = {"before": "#999999", "after": "#0072b2"}
_MARK = "#d55e00"


def write_charts(evidence: Evidence, folder: Path) -> list[str]:
    """Those for which the run has numbers. Returns their file names."""
    charts: list[tuple[str, Callable[[Axes, Evidence], None], object]] = [
        ("before-after.png", _before_after, evidence.tasks),
        ("scores.png", _scores, evidence.scores("before")),
        ("episode-reward.png" if evidence.curve == "reward" else "loss.png", _episode_reward, evidence.steps),
        ("step-rewards.png", _step_rewards, evidence.step_rewards),
    ]
    # Task names are text, even with dollar signs in them.
    with matplotlib.rc_context(
        {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    ):
        for name, draw, numbers in charts:
            if numbers:
                figure = Figure(figsize=(8, 4.2), layout="constrained")
                axes = figure.subplots()
                draw(axes, evidence)
                figure.legend(loc="outside lower center", ncols=4, frameon=False)
                figure.savefig(folder / name, dpi=120)
    return [name for name, _, numbers in charts if numbers]


def _before_after(axes: Axes, evidence: Evidence) -> None:
    rows, places = list(evidence.tasks.values()), np.arange(len(evidence.tasks))
    ends = {"before": [row["before"] for row in rows], "after": [row["after"] for row in rows]}
    for shift, moment in ((-0.2, "before"), (0.2, "after")):
        axes.bar(places + shift, ends[moment], 0.4, label=moment, color=_COLOURS[moment])
    margins = [(row["interval"][1] - row["interval"][0]) / 2 for row in rows]
    axes.errorbar(places + 0.2, ends["after"], margins, fmt="none", color="black", capsize=4)
    for (name, rival), dashes in zip(evidence.rivals.items(), ("--", ":"), strict=False):
        axes.axhline(rival["score"], color=_MARK, linestyle=dashes, label=name)
    axes.set_xticks(places, [one_line(task, 20) for task in evidence.tasks])
    axes.set(title="Held-out score, with the 95% interval of the change", ylabel="score")


def _scores(axes: Axes, evidence: Evidence) -> None:
    moments = [moment for moment in _COLOURS if evidence.scores(moment)]
    axes.hist([evidence.scores(m) for m in moments], 12, label=moments, color=[_COLOURS[m] for m in moments])
    axes.set(title="Held-out scores", xlabel="score", ylabel="episodes")


def _episode_reward(axes: Axes, evidence: Evidence) -> None:
    axes.plot(
        evidence.steps, evidence.values, color=_COLOURS["before"], linewidth=1, label="mean of each step"
    )
    label = f"moving average of {evidence.window}"
    axes.plot(evidence.steps, evidence.moving_average(), color=_COLOURS["after"], linewidth=2, label=label)
    for step, label in [*evidence.stage_marks, *dict(evidence.change_marks).items()]:
        axes.axvline(step, color=_MARK, linestyle=":")
        axes.text(
            step, 1, f" {one_line(label, 24)}", color=_MARK, va="top", transform=axes.get_xaxis_transform()
        )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(title=f"{evidence.curve.capitalize()} in training", xlabel="step", ylabel=evidence.curve)


def _step_rewards(axes: Axes, evidence: Evidence) -> None:
    rewards = evidence.step_rewards
    axes.hist(np.asarray(rewards), 30, color=_COLOURS["after"])
    axes.axvline(fmean(rewards), color=_MARK, label=f"mean {fmean(rewards):.3f}")
    axes.axvline(median(rewards), color="black", linestyle="--", label=f"median {median(rewards):.3f}")
    axes.set(title="Reward of each turn in training", xlabel="reward", ylabel="turns")
