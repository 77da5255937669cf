"""Scoring completions with a job's rewards."""

import asyncio
import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import deepcopy
from statistics import fmean
from typing import Any

from cockpit.config.job import Reward
from cockpit.config.paths import split_function
from cockpit.data.formats.columns import MISSING, lookup
from cockpit.data.rows import Row
from cockpit.data.user_code import describe, load_function
from cockpit.errors import CockpitError, InputError
from cockpit.rewards.catalog import chart_names, check_reward
from cockpit.rewards.needs import require_column
from cockpit.rollouts.episode import Episode, Turn
from cockpit.text import one_line

_FIX = "Fix the function, then resume the run."
_HOOKS = ("trainer_state", "log_metric", "log_extra")
_SINGULAR = {
    "prompt": "prompts",
    "completion": "completions",
    "completion_answer": "completion_answers",
}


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

    def require_columns(self, columns: list[str]) -> None:
        """Before any weights load: that every reward can be given what it needs."""
        for name, builtin in self._builtins.items():
            require_column(name, builtin, columns)
        for name, function in self._functions.items():
            offered = _arguments([Turn.written("", "")], [{"prompt": ""}], columns)
            offered = _one_of(offered, 0, Turn.written("", ""), {}) if _takes_one(function) else offered
            try:
                inspect.signature(function).bind(**_accepted(function, offered | dict.fromkeys(_HOOKS)))
            except TypeError as error:
                remedy = f"It can take these: {', '.join([*offered, *_HOOKS])}."
                raise InputError(
                    f"{self._label(name)} cannot be called: {error}.", remedy, key="rewards"
                ) from error

    def score(
        self, episodes: list[Episode], rows: list[Row], columns: list[str], trainer_state: Any
    ) -> dict[str, float]:
        """Set each episode's rewards. Returns the metrics that the functions logged."""
        logged, turns = defaultdict[str, list[float]](list), [episode.turns[0] for episode in episodes]

        def log_extra(column: str, values: Sequence[Any]) -> None:
            for episode, value in zip(episodes, values, strict=True):
                episode.extra[column] = value

        hooks = {
            "trainer_state": trainer_state,
            "log_metric": lambda name, value: logged[name].append(float(value)),
            "log_extra": log_extra,
        }
        for name, builtin in self._builtins.items():
            if builtin:
                texts = (turn.completion if builtin.reads_reasoning else turn.answer for turn in turns)
                scores = list(map(builtin.score, texts, rows))
            else:
                scores = self._call(name, episodes, rows, _arguments(turns, rows, columns), hooks)
            for episode, score in zip(episodes, scores, strict=True):
                episode.rewards[name] = score
                if score is not None:
                    episode.reward = (episode.reward or 0.0) + self._rewards[name].weight * score
        return {name: fmean(values) for name, values in logged.items()}

    def _call(
        self,
        name: str,
        episodes: list[Episode],
        rows: list[Row],
        arguments: dict[str, Any],
        hooks: dict[str, Any],
    ) -> list[float | None]:
        function, reference = self._functions[name], split_function(self._rewards[name].use)
        assert reference
        try:
            if _takes_one(function):
                each = (
                    _one_of(arguments, i, episodes[i].turns[0], row) | hooks for i, row in enumerate(rows)
                )
                results = self._awaited([function(**_accepted(function, one)) for one in each])
                result = list(map(_score_in, results, episodes))
            else:
                [result] = self._awaited([function(**_accepted(function, arguments | hooks))])
                result = list(result) if inspect.isgenerator(result) else result
        except BaseException as error:  # also CancelledError, SystemExit and a timeout library's own
            cause = f"{self._label(name)} raised {describe(error, reference[0])}."
            raise CockpitError(cause, _hint(error, arguments) + _FIX) from error
        return _checked(self._label(name), result, arguments["completions"])

    def _awaited(self, results: list[Any]) -> list[Any]:
        async def gathered() -> list[Any]:
            return await asyncio.gather(*results)

        return self._loop.run(gathered()) if inspect.iscoroutine(results[0]) else results

    def _label(self, name: str) -> str:
        return f"The reward {self._rewards[name].use.rpartition('/')[2]}"


def _arguments(turns: list[Turn], rows: list[Row], columns: list[str]) -> dict[str, Any]:
    """As TRL passes them: text for a prompt that is text, messages for one that is messages."""

    def message(turn: Turn) -> dict[str, str]:
        reasoning = {"reasoning_content": turn.reasoning} if turn.reasoning else {}
        return {"role": "assistant", "content": turn.completion} | reasoning

    return {
        "prompts": [deepcopy(row["prompt"]) for row in rows],
        "completions": [
            turn.completion if isinstance(row["prompt"], str) else [message(turn)]
            for turn, row in zip(turns, rows, strict=True)
        ],
        "completion_ids": [list(turn.completion_ids) for turn in turns],
        "completion_answers": [turn.answer for turn in turns],
        "completion_reasoning": [turn.reasoning for turn in turns],
    } | {column: [deepcopy(row.get(column)) for row in rows] for column in columns}


def _takes_one(function: Callable[..., Any]) -> bool:
    """Whether it scores one completion a call, as verl's compute_score does."""
    names = inspect.signature(function).parameters.keys()
    return "completions" not in names and bool(names & {"solution_str", "completion"})


def _one_of(arguments: dict[str, Any], index: int, turn: Turn, row: Row) -> dict[str, Any]:
    one = {name: values[index] for name, values in arguments.items()}
    golds = (lookup(row, name) for name in ("reward_model.ground_truth", "ground_truth", "answer"))
    verl = {
        "data_source": one.get("data_source"),
        "solution_str": turn.completion,
        "ground_truth": deepcopy(next((gold for gold in golds if gold is not MISSING), None)),
        "extra_info": one.get("extra_info") or {},
    }
    singular = {name: one.pop(plural) for name, plural in _SINGULAR.items()}
    return one | singular | verl


def _score_in(result: Any, episode: Episode) -> Any:
    """verl's functions may return their score among other values, which are shown with the episode."""
    if not (isinstance(result, dict) and "score" in result):
        return result
    episode.extra |= {name: value for name, value in result.items() if name != "score"}
    return result["score"]


def _accepted(function: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return arguments
    return {name: value for name, value in arguments.items() if name in parameters}


def _hint(error: BaseException, arguments: dict[str, Any]) -> str:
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
