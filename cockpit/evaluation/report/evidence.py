"""The numbers behind a report. The app draws the same ones."""

from array import array
from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import Self

from cockpit.config.algorithms import learns_from_rewards
from cockpit.runs.episodes import held_out
from cockpit.runs.events import caption, rescaling_steps
from cockpit.runs.folder import Run
from cockpit.runs.result import change
from cockpit.runs.stored_episode import StoredEpisode
from cockpit.runs.stored_result import Difference, Rival
from cockpit.runs.summary import Summary, summarize

ALL_TASKS = "all"


@dataclass
class Evidence:
    summary: Summary
    held_out: dict[str, list[StoredEpisode]]
    """Episodes by moment: before and after."""
    steps: list[int]
    curve: str
    """The metric whose values follow: reward, or loss where there is none."""
    values: list[float]
    stage_marks: list[tuple[int, str]]
    step_rewards: "array[float]"

    @classmethod
    def of(cls, run: Run) -> Self:
        summary = summarize(run)
        curve = "reward" if learns_from_rewards(summary.job) else "loss"
        metrics = [
            {"step": record["step"], "value": record[curve], "stage": record.get("stage")}
            for record in run.metrics.read()
            if isinstance(record.get(curve), int | float)
        ]
        stages = summary.job.get("env", {}).get("curriculum", [])
        marks = [
            (now["step"], ", ".join(stages[now["stage"] - 1]["tasks"]))
            for earlier, now in pairwise(metrics)
            if now["stage"] != earlier["stage"]
        ]
        turns = (turn.get("reward", e["reward"]) for e in run.rollouts.read() for turn in e["turns"])
        return cls(
            summary,
            {moment: held_out(run, moment) if summary.job else [] for moment in ("before", "after")},
            [record["step"] for record in metrics],
            curve,
            [record["value"] for record in metrics],
            marks,
            array("d", (reward for reward in turns if isinstance(reward, int | float))),
        )

    @property
    def tasks(self) -> dict[str, Difference]:
        """The comparison of each task, and of all together. None without finite scores at both ends."""
        result = self.summary.final_result
        if not result or not all(isinstance(result[end], int | float) for end in ("before", "after")):
            return {}
        return result["tasks"] | {ALL_TASKS: result} if len(result["tasks"]) != 1 else result["tasks"]

    @property
    def rivals(self) -> dict[str, Rival]:
        return result["trivial"] if (result := self.summary.final_result) else {}

    @property
    def change_marks(self) -> list[tuple[int, str]]:
        return [(change["step"], caption(change)) for change in self.summary.changes]

    @property
    def window(self) -> int:
        return min(max(len(self.values) // 10, 3), 100)

    def moving_average(self) -> list[float]:
        """It starts anew wherever the scoring changed."""
        restarts = {bisect_left(self.steps, step) for step in rescaling_steps(self.summary.events)}
        averages, first = [], 0
        for index in range(len(self.values)):
            first = index if index in restarts else max(first, index + 1 - self.window)
            averages.append(fmean(self.values[first : index + 1]))
        return averages

    def scores(self, moment: str) -> list[float]:
        """Those that are finite."""
        return [e["reward"] for e in self.held_out[moment] if isinstance(e["reward"], int | float)]

    def task_table(self) -> list[list[str]]:
        rows = [
            [
                task,
                str(row["examples"]),
                f"{row['before']:.2f}",
                f"{row['after']:.2f}",
                change(row),
                row["verdict"],
            ]
            for task, row in self.tasks.items()
        ]
        return [["task", "n", "before", "after", "change", "verdict"], *rows] if rows else []
