"""Episodes over POST /reset and /step, in whichever dialect the server speaks."""

import json
import re
import uuid
from dataclasses import dataclass
from typing import Any

from cockpit.envs.interface import Action, ResetArguments, Step
from cockpit.envs.remote.connection import Connection, ServerIdentity
from cockpit.envs.replies import error_text, from_gym, lookup, read_reply
from cockpit.errors import InputError, Outage

# This is how servers say that they do not know the episode, as they do after a restart.
_LOST_EPISODE = re.compile(
    r"\b(call|post|use)\W+reset\b|\breset\W+(\w+\W+){0,2}(first|before)\b|not (been )?(reset|initiali[sz]ed)"
    r"|\b(unknown|invalid|expired|no( such| active)?) (session|episode)"
    r"|\b(session|episode)(_id)?\b.{0,60}(not found|expired|does not exist)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Dialect:
    session: str
    """Who gives an episode its id: "server", "client", or "global" where there is none."""
    key: str
    wraps_action: bool | None = False
    """Whether an action is wrapped in `action`. None sends it both ways at once."""
    takes_seed: bool = True
    reset_query: frozenset[str] = frozenset()
    step_query: frozenset[str] = frozenset()
    """The arguments that each request takes in its URL."""
    beside_action: frozenset[str] = frozenset()
    """What else the body of a wrapped action has, such as the task that the reset was given."""


class HttpSession:
    def __init__(self, connection: Connection, dialect: Dialect, identity: ServerIdentity) -> None:
        self._connection = connection
        self._dialect = dialect
        self._identity = identity
        self._key = dialect.key
        self.episode_id: Any = None
        self._process: object = None
        self._steps_taken: Any = None
        self._arguments: ResetArguments = {}

    def reset(self, arguments: ResetArguments, seed: int) -> Step:
        self.episode_id = uuid.uuid4().hex if self._dialect.session == "client" else None
        self._process = self._identity.current()
        self._arguments = ({"seed": seed} if self._dialect.takes_seed else {}) | arguments
        status, reply = self.post("/reset", self._arguments)
        url = self._connection.url
        said = f"{url}/reset answered {status} to {json.dumps(arguments)}: {error_text(reply)}"
        if status in (400, 422):
            raise InputError(said, "Check env.tasks.")
        step = read_reply(reply, self._key)
        if status >= 300 or not isinstance(reply, dict) or step.observation is None:
            raise Outage(said, "Is this an environment's address?" if status < 500 else "")
        if self._dialect.session == "server":
            self.episode_id = issued_id(reply, self._key)
            if self.episode_id is None:
                raise InputError(f"The reset gave no {self._key}.", "Set env.session_key or env.session.")
        self._steps_taken = lookup(step, "step_count")
        return step

    def step(self, action: Action) -> Step:
        status, reply = self.post("/step", self._body(action))
        if self._identity.current() != self._process:
            raise Outage("The server was restarted during an episode.")
        written = json.dumps(action)
        # A 404 or 409 is about the action only if it quotes the action; otherwise the episode has gone.
        values = re.findall(r'(?<=[:,\[] )"?([^",{}\[\]]{2,})', written)
        if status in (400, 422, 500) or (
            status in (404, 409) and any(re.search(rf"\b{re.escape(v)}\b", error_text(reply)) for v in values)
        ):
            step = Step(refusal=error_text(reply), crashed=status not in (400, 422))
        elif status < 300 and isinstance(reply, dict):
            step = read_reply(reply, self._key)
        else:
            raise Outage(f"{self._connection.url}/step answered {status}: {error_text(reply)}")
        # A refusal may quote the action, and the model must not be able to word its way out of a penalty.
        if step.refusal and _LOST_EPISODE.search(step.refusal) and not _LOST_EPISODE.search(written):
            raise Outage(f"The server has lost the episode: {step.refusal}")
        self._check_count(step)
        return step

    def post(self, path: str, body: Any) -> tuple[int, Any]:
        identity = {} if self.episode_id is None else {self._key: self.episode_id}
        in_url = self._dialect.reset_query if path == "/reset" else self._dialect.step_query
        query = {key: value for key, value in (self._arguments | identity).items() if key in in_url}
        if identity and self._key not in in_url:
            body = body | identity  # The id comes last, so that no action can set it.
        status, reply = self._connection.request(path, body, query or None)
        return status, from_gym(reply) if status < 300 else reply

    def close(self) -> None:
        """Do nothing, since these servers have no way to end an episode."""

    def _check_count(self, step: Step) -> None:
        if isinstance(count := lookup(step, "step_count"), int):
            if isinstance(self._steps_taken, int) and count < self._steps_taken and not step.done:
                raise Outage("The server's step_count went back: it was restarted, or someone else reset it.")
            self._steps_taken = count

    def _body(self, action: Action) -> Any:
        if self._dialect.wraps_action is None and isinstance(action, dict):
            return {"action": action} | action
        again = {key: value for key, value in self._arguments.items() if key in self._dialect.beside_action}
        return again | {"action": action} if self._dialect.wraps_action else action


def issued_id(reply: Any, key: str) -> Any:
    tables = [reply, reply.get("observation"), reply.get("info")] if isinstance(reply, dict) else []
    ids = (table.get(key) for table in tables if isinstance(table, dict))
    return next((found for found in ids if found is not None), None)
