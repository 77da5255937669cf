"""Writing a finished step into the run folder."""

import time
from collections.abc import Sequence

from cockpit.rollouts.episode import Episode
from cockpit.runs.extremes import record_extremes
from cockpit.runs.folder import Run
from cockpit.text import number
from cockpit.training.reporter import Reporter
from cockpit.training.watchman import Watchman

_LOGGED = ("reward", "loss", "kl", "grad_norm", "learning_rate", "eval_reward", "eval_loss", "eval_accuracy")


def record_episodes(run: Run, step: int, episodes: Sequence[Episode]) -> None:
    """A group's messages are the same for all its episodes, so only the first has them."""
    firsts = {episode.group: episode for episode in reversed(episodes)}
    run.rollouts.append({"step": step} | e.as_record(with_messages=e is firsts[e.group]) for e in episodes)


def record_step(
    reporter: Reporter, watchman: Watchman, step: int, metrics: dict[str, float], seconds_per_step: float
) -> None:
    own = {"step": step, "time": time.time()}
    record = own | metrics | watchman.meter.take() | own
    reporter.run.metrics.append([record])
    record_extremes(reporter.run, step)
    progress = step / (reporter.state.total_steps or step or 1)
    reporter.update(step=step, progress=progress, seconds_per_step=seconds_per_step, activity="")
    reporter.log(f"step {step}  " + "  ".join(f"{n} {number(metrics[n])}" for n in _LOGGED if n in metrics))
    watchman.observe(record)
