"""Reading an environment's reply, in any of its shapes, as a Step."""

import json
import math
from numbers import Real
from typing import Any

from cockpit.envs.interface import Step
from cockpit.errors import CockpitError, Outage
from cockpit.text import one_line

# Servers that must keep rewards above 0 pay this much, or less, for nothing.
TOKEN_REWARD = 0.01

_ERROR_KEYS = ("error", "last_action_error")
_PART_KEYS = ("reward_breakdown", "reward_decomposition", "reward_components", "rewards", "breakdown")
_VALUE_KEYS = ("value", "total", "score")
_DONE_KEYS = ("done", "terminated", "truncated", "is_done", "isDone", "is_terminal")
_NOT_OBSERVED = {"reward", "info", "metadata", "episode_id", "done", "terminated"}


def read_reply(reply: Any, session_key: str) -> Step:
    if not isinstance(reply, dict):
        return Step(reply)
    if "observation" in reply and "reward" not in reply and isinstance(reply.get("score"), Real):
        reply = reply | {"reward": _table(reply["observation"]).get("reward", reply["score"])}
    is_wrapped = "observation" in reply
    seen = reply["observation"] if is_wrapped else reply
    inner = seen if isinstance(seen, dict) else {}
    info = {k: v for t in (inner, reply) for n in ("info", "metadata") for k, v in _table(t.get(n)).items()}
    reward = next((table["reward"] for table in (reply, inner) if table.get("reward") is not None), None)
    error = next((t[key] for key in _ERROR_KEYS for t in (reply, inner, info) if t.get(key)), None)
    if "transport_error" in (_table(error).get("error_type"), _table(error).get("type"), error):
        raise Outage(f"The environment could not reach a tool: {error_text(error)}")
    # An observation may tell of errors, such as failing tests. What was paid for was not refused.
    is_refused = error and (_reward(reward) or 0) <= TOKEN_REWARD
    ending = reply if reply.keys() & set(_DONE_KEYS) else inner
    step = Step(
        seen,
        _reward(reward),
        done=any(bool(ending.get(key)) for key in _DONE_KEYS),
        refusal=error_text(error) if is_refused else None,
        error=error_text(error) if error else None,
        parts=_parts(info) | _parts(reply) | _parts(_table(reward)) | _numbers(_table(reward)),
        totals=_parts(inner) if is_wrapped else {},
        info=info | {key: value for key, value in reply.items() if key != "observation"},
        metadata=_table(inner.get("metadata")) | _table(reply.get("metadata")),
    )
    if isinstance(seen, dict):
        step.observation = {k: v for k, v in seen.items() if k not in _NOT_OBSERVED and k != session_key}
        if is_refused and not step.observation.keys() - {"error", "message", "detail", *_PART_KEYS}:
            step.observation = None
    return step


def from_gym(reply: Any) -> Any:
    """Turn one of Gym's tuples, as a server sends it on, into a dict. Leave any other reply as it is."""
    match reply:
        case [observation, dict(info)]:
            return {"observation": observation, "info": info}
        case [observation, int() | float() as reward, *ends, dict(info)] if 1 <= len(ends) <= 2:
            return {"observation": observation, "reward": reward, "done": any(ends), "info": info}
    return reply


def error_text(error: Any) -> str:
    """Return a refusal as the model will read it."""
    if isinstance(error, list):
        return "; ".join(map(error_text, error[:3]))
    if isinstance(error, dict):
        if "msg" in error:  # This is one of pydantic's errors.
            place = ".".join(str(part) for part in error.get("loc", []) if part != "body")
            return one_line(f"{place}: {error['msg']}" if place else str(error["msg"]), 300)
        inner = next((error[key] for key in ("errors", "detail", "message", "error") if error.get(key)), None)
        return error_text(inner) if inner else one_line(json.dumps(error, default=str), 300)
    return one_line(str(error), 300)


def lookup(step: Step, path: str) -> Any:
    """Return a field by its dotted path, from the observation or from beside it, or else None."""
    for found in (step.observation, step.info):
        for key in path.split("."):
            found = _table(found).get(key)
        if found is not None:
            return found
    return None


def _reward(given: Any) -> float | None:
    value = next((given[key] for key in _VALUE_KEYS if key in _table(given)), given)
    if value is None:
        return None
    if not isinstance(value, Real) or not math.isfinite(value):
        raise CockpitError(
            f"The environment gave the reward {one_line(repr(given), 80)}.",
            "A reward must be a finite number, null, or an object with `value`.",
        )
    return float(value)


def _parts(table: dict[str, Any]) -> dict[str, float]:
    return {name: value for key in _PART_KEYS for name, value in _numbers(_table(table.get(key))).items()}


def _numbers(table: dict[str, Any]) -> dict[str, float]:
    return {
        name: float(value)
        for name, value in table.items()
        if isinstance(value, int | float) and math.isfinite(value) and name not in _VALUE_KEYS
    }


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
