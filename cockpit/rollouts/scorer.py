"""Scoring completions with a job's rewards."""

import asyncio
import inspect
import math
from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from statistics import fmean
from typing import Any

from cockpit.data.rows import Row
from cockpit.data.user_code import describe, load_function
from cockpit.errors import CockpitError
from cockpit.rewards.builtin import AgainstColumn
from cockpit.rewards.catalog import chart_names, check_reward
from cockpit.rollouts.episode import Episode
from cockpit.spec.job import Reward
from cockpit.spec.paths import split_function
from cockpit.text import one_line

_FIX = "Fix the function, then resume the run."


class Scorer:
    def __init__(self, rewards: Sequence[Reward]) -> None:
        self._rewards = dict(zip(chart_names(rewards), rewards, strict=True))
        self._builtins = {name: check_reward(reward) for name, reward in self._rewards.items()}
        self._functions = {
            name: load_function(*function)
            for name, reward in self._rewards.items()
            if (function := split_function(reward.use))
        }
        self._loop = asyncio.Runner()  # one loop for the run, as async clients expect

    def score(
        self, episodes: list[Episode], rows: list[Row], columns: list[str], trainer_state: Any
    ) -> dict[str, float]:
        """Set each episode's rewards. Returns the metrics that the functions logged."""
        logged = defaultdict[str, list[float]](list)

        def log_extra(column: str, values: Sequence[Any]) -> None:
            for episode, value in zip(episodes, values, strict=True):
                episode.extra[column] = value

        hooks = {
            "trainer_state": trainer_state,
            "log_metric": lambda name, value: logged[name].append(float(value)),
            "log_extra": log_extra,
        }
        for name, builtin in self._builtins.items():
            if isinstance(builtin, AgainstColumn) and builtin.column not in columns:
                raise CockpitError(f"The reward {name} needs a column {builtin.column}, which no row has.")
            if builtin:
                scores = [
                    builtin.score(e.turns[0].completion, r) for e, r in zip(episodes, rows, strict=True)
                ]
            else:
                scores = self._call(name, _arguments(episodes, rows, columns) | hooks)
            for episode, score in zip(episodes, scores, strict=True):
                episode.rewards[name] = score
                if score is not None:
                    episode.reward = (episode.reward or 0.0) + self._rewards[name].weight * score
        return {name: fmean(values) for name, values in logged.items()}

    def _call(self, name: str, arguments: dict[str, Any]) -> list[float | None]:
        function, reference = self._functions[name], split_function(self._rewards[name].use)
        assert reference
        label = f"The reward {reference[0].name}:{reference[1]}"
        try:
            result = function(**_accepted(function, arguments))
            if inspect.iscoroutine(result):
                result = self._loop.run(result)
            if inspect.isgenerator(result):
                result = list(result)
        except (Exception, SystemExit) as error:
            hint = _hint(error, arguments)
            raise CockpitError(f"{label} raised {describe(error, reference[0])}.", hint + _FIX) from error
        return _checked(label, result, arguments["completions"])


def _arguments(episodes: list[Episode], rows: list[Row], columns: list[str]) -> dict[str, Any]:
    """As TRL passes them: text for a prompt that is text, messages for one that is messages."""
    turns = [episode.turns[0] for episode in episodes]
    return {column: [deepcopy(row.get(column)) for row in rows] for column in columns} | {
        "prompts": [deepcopy(row["prompt"]) for row in rows],
        "completions": [
            t.completion
            if isinstance(row["prompt"], str)
            else [{"role": "assistant", "content": t.completion}]
            for t, row in zip(turns, rows, strict=True)
        ],
        "completion_ids": [list(turn.completion_ids) for turn in turns],
    }


def _accepted(function: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return arguments
    return {name: value for name, value in arguments.items() if name in parameters}


def _hint(error: BaseException, arguments: dict[str, Any]) -> str:
    if "required positional argument" in str(error):
        return f"It can take these: {', '.join(arguments)}. "
    if "string indices" in str(error) and isinstance(arguments["completions"][0], str):
        return "The prompts are plain text, so each completion is a string. "
    if "'list' object has no attribute" in str(error) and isinstance(arguments["completions"][0], list):
        return 'The prompts are messages, so the text is completion[0]["content"]. '
    return ""


def _checked(label: str, result: Any, completions: list[Any]) -> list[float | None]:
    scores = result.tolist() if hasattr(result, "tolist") else result
    if not isinstance(scores, list | tuple) or len(scores) != len(completions):
        raise CockpitError(
            f"{label} returned {one_line(repr(result), 60)} for {len(completions)} completions.",
            f"It must return a list with one number for each. {_FIX}",
        )
    for score, completion in zip(scores, completions, strict=True):
        if score is not None and not _is_finite_number(score):
            raise CockpitError(
                f"{label} returned {one_line(repr(score), 60)} for {one_line(repr(completion), 80)}.",
                f"It must return a finite number, or None where it does not apply. {_FIX}",
            )
    return [None if score is None else float(score) for score in scores]


def _is_finite_number(value: Any) -> bool:
    try:
        return math.isfinite(value)
    except (TypeError, ValueError, OverflowError):
        return False
