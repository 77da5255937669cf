"""Reading an observation by the names of its fields: its goal, the actions it lists, and its noise."""

import re
from collections.abc import Callable
from typing import Any

from cockpit.envs.interface import Step

_GOAL = {"task", "question", "prompt", "instruction", "instructions", "goal", "objective", "problem"}
_FOR_THE_MODEL = _GOAL | {"description", "query", "context", "choices", "options", "message", "feedback"}
_SOLUTION = {
    *("answer", "answers", "solution", "solutions", "gold", "expected", "correct", "truth", "label"),
    *("secret", "hidden", "target", "reference", "oracle", "reward", "seed"),
}
_ACTION_LIST = re.compile(r"(legal|available|valid|possible|allowed|admissible)_(action|move|command)\w*s")
_NOISE_KEY = re.compile(
    r"\w*(timestamp|nonce|uuid)|(created|started|updated)_at|(start|server|elapsed|execution)_time|elapsed\w*"
    r"|(request|trace|run)_id|episode(_num|_number|_count|_index)?|reset_count"
)
_NOISE = re.compile(
    r"\b[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\b|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\.\d+", re.IGNORECASE
)
HISTORY = {"history", "messages", "transcript", "conversation", "dialogue", "log", "trace", "attempts"}
_COUNTER = HISTORY | {
    *("step", "steps", "turn", "turns", "attempt", "tries", "round", "iteration", "queries", "budget"),
    *("remaining", "left", "used", "reward", "cumulative"),
}
_COUNT = re.compile(
    r"\b(attempt|turn|step|try|round)s?( left| remaining)?\W+\d+|\d+ (attempts?|tries|turns?|steps?)\b",
    re.IGNORECASE,
)


def words(name: str) -> set[str]:
    return {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def strings_in(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in strings_in(item)]
    return [value] if isinstance(value, str) else []


def with_metadata(step: Step) -> Any:
    """Return the observation, with the fields from beside it that are meant for the model.

    Servers also keep solutions in `metadata`. So only fields that are named like a task are taken, unless
    the observation itself is empty, and never one that is named like a solution.
    """
    seen = {} if step.observation is None and step.refusal is None else step.observation
    if not isinstance(seen, dict):
        return seen
    is_empty = not any(seen.values())
    safe = _pruned(step.metadata, lambda key: bool(words(key) & _SOLUTION))
    added = {
        key: value
        for key, value in safe.items()
        if value not in (None, "") and (is_empty or words(key) & _FOR_THE_MODEL)
    }
    added |= {k: v for k, v in step.info.items() if _ACTION_LIST.fullmatch(k) or _is_goal(k, v)}
    return added | {k: v for k, v in seen.items() if v or k not in added} if added else step.observation


def _is_goal(key: str, value: Any) -> bool:
    return isinstance(value, str) and " " in value and bool(words(key) & _GOAL) and not words(key) & _SOLUTION


def goal_of(observation: Any) -> dict[str, Any]:
    fields = observation if isinstance(observation, dict) else {}
    return {key: without_noise(value) for key, value in fields.items() if words(key) & _GOAL and value}


def listed_in(step: Step) -> list[Any]:
    """Return the actions that the environment says are possible now, as it writes them."""
    for table in (step.observation, step.info):
        if isinstance(table, dict):
            for key, value in table.items():
                if _ACTION_LIST.fullmatch(key) and isinstance(value, list | dict):
                    return list(value)
    return []


def without_noise(observation: Any) -> Any:
    """Remove the ids and times that differ between two episodes of the same problem."""
    return _pruned(observation, lambda key: bool(_NOISE_KEY.fullmatch(key)), _NOISE)


def without_counters(observation: Any) -> Any:
    """Remove what changes at every turn, whether or not the action did anything."""
    return _pruned(without_noise(observation), lambda key: bool(words(key) & _COUNTER), _COUNT)


def changed_fields(before: Any, after: Any) -> dict[str, Any]:
    both = without_counters(before), without_counters(after)
    old, new = (seen if isinstance(seen, dict) else {"": seen} for seen in both)
    return {key: value for key, value in new.items() if value is not None and value != old.get(key)}


def _pruned(value: Any, is_dropped: Callable[[str], bool], masked: re.Pattern[str] | None = None) -> Any:
    if isinstance(value, dict):
        return {key: _pruned(item, is_dropped, masked) for key, item in value.items() if not is_dropped(key)}
    if isinstance(value, list):
        return [_pruned(item, is_dropped, masked) for item in value]
    return masked.sub("", value) if masked and isinstance(value, str) else value
