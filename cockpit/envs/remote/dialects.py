"""Finding out how a hand-written HTTP server wants to be spoken to."""

import uuid
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from cockpit.data.schemas import Schema
from cockpit.envs.guessing import CHOICE_FIELDS, NONSENSE, likely_actions, listed_actions, still_listed
from cockpit.envs.interface import Action, EnvInfo, ResetArguments, Step
from cockpit.envs.observations import changed_fields, listed_in, without_noise
from cockpit.envs.remote.connection import Connection, ServerIdentity
from cockpit.envs.remote.http import Dialect, HttpSession, issued_id
from cockpit.envs.remote.openapi import operation_of, schema_from_errors
from cockpit.envs.replies import from_gym
from cockpit.envs.schemas import inlined, sole_text_field, without_keys
from cockpit.errors import InputError, Outage

_WRAPPINGS = {False: "bare", True: "wrapped in `action`", None: "both bare and wrapped in `action`"}
_ID_KEYS = ("episode_id", "env_id", "instance_id", "sessionId", "episodeId")
_SESSIONS = {"global": "one global episode", "server": "ids from the server", "client": "ids from cockpit"}


class HttpEnvironment:
    def __init__(self, connection: Connection, arguments: ResetArguments, openapi: dict[str, Any]) -> None:
        self._connection = connection
        self._identity = ServerIdentity(connection)
        self._task = arguments
        env = self._env = connection.env
        reset, step = (operation_of(openapi, path) for path in ("/reset", "/step"))
        self._fields: Schema = step.body.get("properties", {})
        declared_keys = (key for key in (env.session_key, *_ID_KEYS) if key in step.arguments)
        key = self._key = next(declared_keys, env.session_key)
        wraps = env.wrap_action if env.wrap_action is not None else self._declared_wrapping()
        self._schema = self._action_schema(step.body, wraps)
        in_urls = frozenset({*reset.query, *{key} & step.query.keys()}), frozenset(step.query)
        dialect = self._find_session(Dialect("global", key, False, True, *in_urls), key in step.arguments)
        self._dialect = replace(dialect, beside_action=frozenset(self._fields))
        if self._schema is None:
            wraps = self._learn_schema(wraps)
        if wraps is None:
            wraps = self._tried_wrapping()
        self._dialect = replace(self._dialect, wraps_action=wraps)
        remarks = {}
        shared = self._dialect.session == "global"
        if env.session == "auto" and (shared or not self._keeps_episodes_apart()):
            shared = True
            remarks["capacity"] = (
                "Episodes run one at a time. If the server keeps them apart by id, set env.session to "
                '"server" or "client", and env.session_key to the key of that id.'
            )
        description = f"HTTP, {_SESSIONS[self._dialect.session]}, actions {_WRAPPINGS[wraps]}"
        capacity = 1 if shared else env.concurrency
        self.info = EnvInfo(description, capacity, self._schema, has_global_state=shared, remarks=remarks)

    def session(self) -> HttpSession:
        return HttpSession(self._connection, self._dialect, self._identity)

    def _declared_wrapping(self) -> bool | None:
        if not self._fields.keys() - {self._key}:
            return None
        inner = self._fields.get("action")
        kinds = [inner, *inner.get("anyOf", []), *inner.get("oneOf", [])] if inner else []
        if inner is not None and not any("type" in kind or "enum" in kind for kind in kinds):
            return None
        return any(kind.get("type") == "object" for kind in kinds)

    def _action_schema(self, body: Schema, wraps: bool | None) -> Schema | None:
        published = self._connection.document("/schema").get("action")
        declared = self._fields.get("action", {}) if wraps else body
        for schema in (self._env.action_schema, published and inlined(published, published), declared):
            if schema and (schema is not declared or "properties" in schema):
                return without_keys(schema, self._key, "episode_id", "metadata")
        return None

    def _find_session(self, dialect: Dialect, declares_id: bool) -> Dialect:
        key, offered = self._key, uuid.uuid4().hex
        # A strict server refuses keys that it does not know, so they are left out in turn.
        for extra in ({"seed": 0, key: offered}, {"seed": 0}, {key: offered}, {}):
            body = extra | self._task
            query = {name: value for name, value in body.items() if name in dialect.reset_query}
            status, reply = self._connection.request("/reset", body, query or None)
            if status not in (400, 422, 500):
                break
        reply = from_gym(reply)
        if not declares_id and key == "session_id":
            key = next((other for other in (key, *_ID_KEYS) if issued_id(reply, other) is not None), key)
        given, dialect = issued_id(reply, key), replace(dialect, key=key)
        if self._env.session != "auto":
            session = self._env.session
        elif given not in (None, offered):
            session = "server"
        else:
            session = "client" if given or declares_id else "global"
        dialect = replace(dialect, session=session, takes_seed="seed" in extra)
        # If the server refuses every reset, this raises the right error.
        HttpSession(self._connection, dialect, self._identity).reset(self._task, 0)
        return dialect

    def _learn_schema(self, wraps: bool | None) -> bool | None:
        """Learn the schema from the server's complaints, or else its listed actions. Return the wrapping."""
        session = self.session()
        session.reset(self._task, 0)
        if learned := schema_from_errors(partial(session.post, "/step")):
            if self._dialect.key in learned["properties"] and self._env.session == "auto":
                self._dialect = replace(self._dialect, session="client")
            inner = learned["properties"].get("action", {})
            wraps = inner.get("type") == "object" if wraps is None else wraps
            schema = without_keys(inner if wraps else learned, self._dialect.key)
            self._schema = schema if schema.get("properties") else None
        listed = listed_in(self._start)
        if self._schema is None and listed and isinstance(listed[0], str | int):
            kind = {"type": "string" if isinstance(listed[0], str) else "integer"}
            for name in [self._env.text_field] if self._env.text_field else CHOICE_FIELDS:
                self._schema = {"type": "object", "properties": {name: kind}, "required": [name]}
                action = listed_actions(self._start, self._schema)[0]
                for form in (False, True) if wraps is None else (wraps,):
                    if self._is_understood(action, form):
                        return form
            self._schema = None
        return wraps

    def _tried_wrapping(self) -> bool | None:
        for action in self._candidates:
            for wraps in (False, True):
                if self._is_understood(action, wraps):
                    return wraps
        # A server that takes anything, and answers it all alike, can read whichever form it wants.
        if any(self._accepts(action, None) for action in [*self._candidates, NONSENSE]):
            return None
        raise InputError(
            "It cannot be told whether this server wants an action bare or wrapped in `action`.",
            "Set env.wrap_action to true or false.",
        )

    def _is_understood(self, action: Action, wraps: bool) -> bool:
        """Return whether the action is accepted, and is answered differently from nonsense."""

        def outcome(start: Step, step: Step) -> object:
            changed = changed_fields(start.observation, step.observation)
            # A complaint goes on to quote the action, so only its first word is compared.
            said = {k: v.split()[:1] if isinstance(v, str) else None for k, v in changed.items()}
            return step.refusal is None, step.reward, said

        tried = self._attempt(action, wraps)
        if tried is None or tried[1].refusal is not None:
            return False
        nonsense = self._attempt(NONSENSE, wraps)
        return nonsense is None or outcome(*tried) != outcome(*nonsense)

    def _keeps_episodes_apart(self) -> bool:
        """Return whether ids keep episodes apart. Some servers give or ask for an id, and ignore it."""
        wraps = self._dialect.wraps_action
        action = next((action for action in self._candidates if self._accepts(action, wraps)), None)
        if action is None:
            return False
        if not self._accepts(action, wraps, as_stranger=True):
            return True
        first, second = self.session(), self.session()
        first.reset(self._task, 0)
        alone = first.step(action)
        first.reset(self._task, 0)
        second.reset(self._task, 0)
        second.step(action)
        return without_noise(first.step(action).observation) == without_noise(alone.observation)

    def _accepts(self, action: Action, wraps: bool | None, as_stranger: bool = False) -> bool:
        tried = self._attempt(action, wraps, as_stranger)
        return tried is not None and tried[1].refusal is None

    def _attempt(
        self, action: Action, wraps: bool | None, as_stranger: bool = False
    ) -> tuple[Step, Step] | None:
        session = HttpSession(self._connection, replace(self._dialect, wraps_action=wraps), self._identity)
        start = session.reset(self._task, 0)
        action = still_listed(action, *(listed_actions(one, self._schema) for one in (self._start, start)))
        if as_stranger:
            session.episode_id = uuid.uuid4().hex
        try:
            step = session.step(action)
        except Outage:
            return None
        return start, replace(step, refusal=None) if step.error and step.error == start.error else step

    @cached_property
    def _start(self) -> Step:
        return self.session().reset(self._task, 0)

    @cached_property
    def _candidates(self) -> list[Action]:
        example, field = self._env.example_action, self._env.text_field or sole_text_field(self._schema)
        given = {field: example} if field and isinstance(example, str) else example
        attempt = partial(self._attempt, wraps=self._dialect.wraps_action)
        guesses = [given, *likely_actions(self._schema, field, self._start, attempt)]
        return [guess for guess in guesses if isinstance(guess, dict)]
