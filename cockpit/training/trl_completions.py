"""The completions of TRL's own GRPO or RLOO trainer, in a user's script, as episodes."""

import inspect
import math
from typing import Any, Self

from transformers import Trainer

from cockpit.rollouts.episode import Episode, Turn
from cockpit.runs.records import jsonable
from cockpit.text import one_line


class TrlCompletions:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._last: object = None

    @classmethod
    def of_caller(cls) -> Self | None:
        """A callback is not given its trainer, so it is looked for among the callers."""
        frame = inspect.currentframe()
        while frame and not isinstance(frame.f_locals.get("self"), Trainer):
            frame = frame.f_back
        trainer = frame and frame.f_locals["self"]
        has_logs = getattr(trainer, "_logs", {}).keys() >= {"prompt", "completion", "rewards", "advantages"}
        return cls(trainer) if has_logs else None

    def take(self) -> list[Episode]:
        """Return the episodes of the latest batch only once, since it may serve several steps."""
        trainer = self._trainer
        logs, args = trainer._logs, trainer.args
        # Batches are told apart by identity, since a later one may have the same text.
        if not logs["advantages"] or logs["advantages"][-1] is self._last:
            return []
        self._last = logs["advantages"][-1]
        episodes = []
        weights = args.reward_weights or [1.0] * len(logs["rewards"])
        tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
        for index, (prompt, completion) in enumerate(zip(logs["prompt"], logs["completion"], strict=True)):
            ids = tokenizer.encode(str(completion), add_special_tokens=False)
            is_clipped = len(ids) >= (args.max_completion_length or math.inf)
            turn = Turn(str(prompt), str(completion), [], ids, is_clipped)
            values = {name: some[index] for name, some in logs["rewards"].items()}
            parts = {name: None if math.isnan(value) else value for name, value in values.items()}
            weighted = zip(weights, parts.values(), strict=False)
            scores = [weight * part for weight, part in weighted if part is not None]
            extra = {name: some[index] for name, some in logs.get("extra", {}).items() if index < len(some)}
            group, subject = index // args.num_generations, one_line(str(prompt)[-200:])
            reward, advantage = sum(scores) if scores else None, logs["advantages"][index]
            episodes.append(Episode(group, subject, [turn], reward, parts, advantage, jsonable(extra)))
        return episodes
