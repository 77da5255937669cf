"""An environment that is a Python class. Each episode that runs at one time has a process to itself."""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry

from cockpit.config.env import Env
from cockpit.envs.interface import Action, EnvInfo, ResetArguments, Step
from cockpit.envs.replies import error_text, read_reply
from cockpit.errors import CockpitError, Outage, Paused
from cockpit.usercode.calling import GlobalRandom
from cockpit.usercode.functions import describe, load_function
from cockpit.usercode.outages import is_outage
from cockpit.usercode.processes import UserProcesses

CLASS_NAME = "Environment"


class PythonEnvironment:
    def __init__(self, env: Env, file: Path, seconds: float) -> None:
        self.env = env
        self._slots = count()
        workers = env.concurrency if env.concurrency > 1 else 0
        suspects = {"env": {"use": file.parent}}
        self.processes = UserProcesses(partial(_Instances, env, file), workers, suspects, seconds)
        self.info = EnvInfo("Python", env.concurrency, env.action_schema, is_remote=False)
        self._first_reset: tuple[ResetArguments, int, Any] | None = None

    def session(self) -> "PythonSession":
        return PythonSession(self, next(self._slots))

    def reset(self, slot: int, arguments: ResetArguments, seed: int) -> Any:
        reply = self.processes.call(slot, _Instances.reset, slot, arguments, seed)
        self._first_reset = self._first_reset or (arguments, seed, deepcopy(reply))
        return reply

    def settle(self, starts_repeat: bool) -> None:
        """Decide whether there can be more workers than the one that the probe has used."""
        processes = self.processes
        processes.limit_to_what_fits()
        if processes.is_concurrent and not starts_repeat and self._first_reset:
            # A new worker begins where the first one did, so all would go through the same starts.
            arguments, seed, first = self._first_reset
            if self.reset(1, arguments, seed) == first:
                processes.why_alone = "its starts follow from the episodes before, and not from the seed"
            processes.call(1, _Instances.close, 1)
        self.info.is_concurrent = processes.is_concurrent
        if processes.why_alone:
            self.info.remarks["turns"] = f"The environment's calls take turns, because {processes.why_alone}."


class PythonSession:
    def __init__(self, environment: PythonEnvironment, slot: int) -> None:
        self._environment = environment
        self._env = environment.env
        self._slot = slot
        self._is_open = False
        # With an empty registry, a reference in the schema is never fetched.
        self._validator = Draft202012Validator(self._env.action_schema or {}, registry=Registry())

    def reset(self, arguments: ResetArguments, seed: int) -> Step:
        self._is_open = False
        reply = self._environment.reset(self._slot, arguments, seed)
        self._is_open = True
        return read_reply(reply, self._env.session_key)

    def step(self, action: Action) -> Step:
        if isinstance(action, dict) and (problem := best_match(self._validator.iter_errors(action))):
            return Step(refusal=error_text(problem.message))
        reply = self._environment.processes.call(self._slot, _Instances.step, self._slot, action)
        return read_reply(reply, self._env.session_key)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            with suppress(Paused):  # The run is ending, and its workers with it.
                self._environment.processes.call(self._slot, _Instances.close, self._slot)


class _Instances:
    """The user's instances by slot, kept where their code runs. Replies are copies, as from a server."""

    def __init__(self, env: Env, file: Path) -> None:
        self._env = env
        self._file = file
        self._make = load_function(file, CLASS_NAME)
        self._instances: dict[int, Any] = {}
        self._chances: dict[int, GlobalRandom] = {}

    def reset(self, slot: int, arguments: ResetArguments, seed: int) -> Any:
        self.close(slot)
        # This makes a group share its start even if the class draws from the global generators.
        self._chances[slot] = GlobalRandom(seed)
        instance = self._instances[slot] = self._call(slot, "__init__", self._make)
        parameters = inspect.signature(self._call(slot, "reset", lambda: instance.reset)).parameters.values()
        takes_seed = any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters)
        given = ({"seed": seed} if takes_seed else {}) | deepcopy(arguments)
        return self._call(slot, "reset", lambda: _plain(instance.reset(**given)))

    def step(self, slot: int, action: Action) -> Any:
        reply = self._call(slot, "step", lambda: self._instances[slot].step(deepcopy(action)))
        if not isinstance(reply, dict) or not reply.keys() & {"observation", "reward", "done", "error"}:
            raise CockpitError(
                f"step in {self._file} returned {error_text(repr(reply))}.",
                "It must return a dict with observation, reward and done, or with error.",
            )
        return self._call(slot, "step", lambda: _plain({"observation": None} | reply))

    def close(self, slot: int) -> None:
        if hasattr(instance := self._instances.pop(slot, None), "close"):
            self._call(slot, "close", instance.close)

    def _call(self, slot: int, method: str, function: Callable[[], Any]) -> Any:
        try:
            with self._chances[slot].in_use():
                return function()
        except (Exception, SystemExit) as error:
            if is_outage(error):
                raise Outage(f"Its {method} raised {describe(error, self._file)}.") from error
            refusing = ' To refuse an action, return {"error": "why"}.' if method == "step" else ""
            if method == "step" and self._env.actions == "auto":
                refusing = f' If it expects text and not a dict, set actions = "text".{refusing}'
            raise CockpitError(
                f"The environment's {method} raised {describe(error, self._file)}.",
                f"{refusing} Fix it".strip(),
                then_retry=True,
            ) from error


def _plain(reply: Any) -> Any:
    return json.loads(json.dumps(reply, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v)))
