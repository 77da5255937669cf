"""What the leader draws each step from, and scores the model on: episodes of a task, or rows."""

from itertools import takewhile
from typing import TYPE_CHECKING, Any, Protocol

from cockpit.data.row_set import RowSet
from cockpit.data.rows import conversation
from cockpit.models.examples import Encoder
from cockpit.models.masking import Tokens
from cockpit.rollouts.advantages import batch_metrics
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.task import Progress, Task
from cockpit.runs.episodes import IN_THE_DATA
from cockpit.spec.job import Job

if TYPE_CHECKING:
    from cockpit.training.trl_trainer import Stepping


class Course(Protocol):
    total_steps: int
    notes: dict[str, str]
    episodes: list[Episode]
    """Of the last step, to be recorded."""

    def draw(self, trainer: "Stepping", step: int) -> tuple[list[Any], dict[str, float]]: ...

    def evaluate(self, trainer: "Stepping", progress: Progress) -> list[Episode]: ...

    def trivial(
        self, trainer: "Stepping", after: list[Episode], progress: Progress
    ) -> dict[str, list[Episode]]: ...

    def samples(self, trainer: "Stepping") -> list[Episode]:
        """Answers to a few fixed prompts, where the steps themselves have no episodes."""


class EpisodeCourse:
    def __init__(self, task: Task) -> None:
        self._task, self.total_steps, self.notes = task, task.total_steps, task.notes
        self.episodes: list[Episode] = []

    def draw(self, trainer: "Stepping", step: int) -> tuple[list[Any], dict[str, float]]:
        batch = self._task.collect(trainer.policy, step, trainer.state)
        self.episodes = batch.episodes
        return batch.episodes, batch.metrics | batch_metrics(batch.episodes)

    def evaluate(self, trainer: "Stepping", progress: Progress) -> list[Episode]:
        return self._task.evaluate(trainer.policy, progress, trainer.state)

    def trivial(
        self, trainer: "Stepping", after: list[Episode], progress: Progress
    ) -> dict[str, list[Episode]]:
        return self._task.trivial(after, progress, trainer.state)

    def samples(self, trainer: "Stepping") -> list[Episode]:
        return []


class RowCourse:
    def __init__(self, job: Job, rows: RowSet, encoder: Encoder) -> None:
        self._job, self._size, self._rows, self._encoder = job, job.train.batch_size, rows, encoder
        self.total_steps, self.notes = job.steps_for(len(rows)), rows.notes
        self.episodes: list[Episode] = []
        # At once, so that every score sees the images as they were when this trainer started.
        self._held_out = [encoder.encode(row) for row in rows.held_out()]

    def draw(self, trainer: "Stepping", step: int) -> tuple[list[Any], dict[str, float]]:
        examples = [self._encoder.encode(row) for row in self._rows.for_step(step, self._size)]
        return examples, {"epoch": step * self._size / len(self._rows)}

    def evaluate(self, trainer: "Stepping", progress: Progress) -> list[Episode]:
        """Each row as an episode, whose reward is its score."""
        scored = list[Episode]()
        for example, score in zip(self._held_out, trainer.score(self._held_out, progress), strict=True):
            turn = Turn.written(example.sequences[0].prompt, self._encoder.spans(example)[0])
            scored.append(Episode(len(scored), example.subject, [turn], score))
        return scored

    def samples(self, trainer: "Stepping") -> list[Episode]:
        count = 0 if self._job.fsdp or self._job.eval.examples == 0 else self._job.eval.samples
        rows = self._rows.held_out() or self._rows.for_step(1, min(count, len(self._rows)))
        rows = [row for row in rows if not row.get("images")][:count]
        examples, episodes = [self._encoder.encode(row) for row in rows], list[Episode]()
        turns = trainer.policy.continue_greedily([_opening(e.sequences[0]) for e in examples]) if rows else []
        for row, example, turn in zip(rows, examples, turns, strict=True):
            if asked := row.get("prompt") or row.get("messages"):
                whole = conversation(asked, self._job.system)
                turn.messages = (
                    whole if "prompt" in row else list(takewhile(lambda m: m["role"] != "assistant", whole))
                )
            extra = {IN_THE_DATA: self._encoder.spans(example)[0]}
            episodes.append(Episode(len(episodes), example.subject, [turn], extra=extra))
        return episodes

    def trivial(
        self, trainer: "Stepping", after: list[Episode], progress: Progress
    ) -> dict[str, list[Episode]]:
        return {}


def _opening(tokens: Tokens) -> list[int]:
    """What comes before the first answer; of plain text, its first few tokens."""
    return tokens.ids[: tokens.trained.index(True) if tokens.prompt else min(len(tokens.ids) // 2 or 1, 32)]
