"""What the rest of cockpit knows of an environment, whether it is a Python class or a server."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from cockpit.data.schemas import Schema

Action = dict[str, Any] | str
ResetArguments = dict[str, Any]
"""The keyword arguments of a reset, which choose a task and its row."""


@dataclass
class Step:
    observation: Any = None
    """The observation is None where the environment showed nothing new."""
    reward: float | None = None
    done: bool = False
    refusal: str | None = None
    error: str | None = None
    """The error that the reply gave. It is a refusal unless the action was paid."""
    parts: dict[str, float] = field(default_factory=dict)
    """The parts of this step's reward."""
    totals: dict[str, float] = field(default_factory=dict)
    """The reward parts that the observation holds, which describe the episode so far."""
    info: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    """OpenEnv's metadata, whose fields are in `info` too."""
    crashed: bool = False
    """The server raised. That is the action's fault only if the server works otherwise."""
    aborted: bool = False
    """The action made the server end the episode."""


class Session(Protocol):
    """A place for one episode at a time."""

    def reset(self, arguments: ResetArguments, seed: int) -> Step: ...

    def step(self, action: Action) -> Step: ...

    def close(self) -> None: ...


@dataclass
class EnvInfo:
    """What was found out about an environment."""

    description: str
    capacity: int
    schema: Schema | None = None
    is_remote: bool = True
    has_global_state: bool = False
    remarks: dict[str, str] = field(default_factory=dict)
    """The remarks for the user, by topic."""
    is_concurrent: bool = True
    """If this is false, the environment's calls are made one after another, in order."""


class Environment(Protocol):
    info: EnvInfo

    def session(self) -> Session: ...
