"""An environment that is a Python class, run in this process."""

import inspect
import json
import random
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry

from cockpit.config.env import Env
from cockpit.data.user_code import describe, load_function
from cockpit.envs.interface import Action, EnvInfo, Step
from cockpit.envs.replies import error_text, read_reply
from cockpit.errors import CockpitError

CLASS_NAME = "Environment"


class PythonEnvironment:
    def __init__(self, env: Env, file: Path) -> None:
        self._env, self._file = env, file
        self._class = load_function(file, CLASS_NAME)
        self.info = EnvInfo("Python, in the trainer", env.concurrency, env.action_schema, is_remote=False)

    def session(self) -> "PythonSession":
        return PythonSession(self._env, self._file, self._class)


class PythonSession:
    def __init__(self, env: Env, file: Path, make: Callable[[], Any]) -> None:
        self._env, self._file, self._make = env, file, make
        self._instance: Any = None
        # With an empty registry, a reference in the schema is never fetched.
        self._validator = Draft202012Validator(env.action_schema or {}, registry=Registry())

    def reset(self, arguments: dict[str, Any], seed: int) -> Step:
        self.close()
        # So that a group shares its start even if the class draws from the global generators.
        random.seed(seed)
        np.random.seed(seed)
        self._instance = self._call("__init__", self._make)
        parameters = inspect.signature(self._call("reset", lambda: self._instance.reset)).parameters.values()
        takes_seed = any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters)
        given = ({"seed": seed} if takes_seed else {}) | deepcopy(arguments)
        return self._read("reset", self._call("reset", lambda: self._instance.reset(**given)))

    def step(self, action: Action) -> Step:
        if isinstance(action, dict) and (problem := best_match(self._validator.iter_errors(action))):
            return Step(refusal=error_text(problem.message))
        reply = self._call("step", lambda: self._instance.step(deepcopy(action)))
        if not isinstance(reply, dict) or not reply.keys() & {"observation", "reward", "done", "error"}:
            raise CockpitError(
                f"step in {self._file} returned {error_text(repr(reply))}.",
                "It must return a dict with observation, reward and done, or with error.",
            )
        return self._read("step", {"observation": None} | reply)

    def close(self) -> None:
        if hasattr(self._instance, "close"):
            self._call("close", self._instance.close)
        self._instance = None

    def _read(self, method: str, reply: Any) -> Step:
        # A copy, as from a server: the class may go on changing what it returned.
        plain = self._call(method, lambda: json.loads(json.dumps(reply, default=_plain_value)))
        return read_reply(plain, self._env.session_key)

    def _call(self, method: str, function: Callable[[], Any]) -> Any:
        try:
            return function()
        except (Exception, SystemExit) as error:
            refusing = ' To refuse an action, return {"error": "why"}.' if method == "step" else ""
            if method == "step" and self._env.actions == "auto":
                refusing = f' If it expects text and not a dict, set actions = "text".{refusing}'
            raise CockpitError(
                f"The environment's {method} raised {describe(error, self._file)}.",
                f"Fix it; a run can then be resumed.{refusing}",
            ) from error


def _plain_value(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
