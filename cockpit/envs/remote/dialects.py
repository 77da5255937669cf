"""Finding out how a hand-written HTTP server wants to be spoken to."""

import random
import uuid
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

from cockpit.envs.interface import Action, Form, Outage
from cockpit.envs.remote.connection import Connection
from cockpit.envs.remote.http import Dialect, HttpSession, issued_id
from cockpit.envs.remote.restarts import ServerIdentity
from cockpit.envs.schemas import Schema, Undrawable, draw, inlined, sole_text_field, without_keys
from cockpit.errors import InputError

_ID_KEYS = ("episode_id", "env_id", "instance_id")
_SESSIONS = {"global": "one global episode", "server": "ids from the server", "client": "ids from cockpit"}


class HttpEnvironment:
    def __init__(self, connection: Connection, openapi: dict[str, Any]) -> None:
        self._connection, self._identity = connection, ServerIdentity(connection)
        env = self._env = connection.env
        self._task = next(iter(env.task_arguments.values()))
        operation = inlined(openapi.get("paths", {}).get("/step", {}).get("post", {}), openapi, depth=-6)
        body = (
            operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
        )
        self._fields: Schema = body.get("properties", {})
        in_url = [parameter.get("name") for parameter in operation.get("parameters", [])]
        key = self._key = next(
            (k for k in (env.session_key, *_ID_KEYS) if k in [*self._fields, *in_url]), env.session_key
        )
        in_query = key in in_url
        declares_id = in_query or key in self._fields
        wraps = env.wrap_action if env.wrap_action is not None else self._declared_wrapping()
        self._schema = self._action_schema(body, wraps)
        self._dialect = self._find_session(Dialect("global", key, id_in_query=in_query), declares_id)
        self._dialect = replace(
            self._dialect, wraps_action=self._tried_wrapping() if wraps is None else wraps
        )
        remarks = []
        shared = self._dialect.session == "global"
        if env.session == "auto" and (shared or not self._keeps_episodes_apart()):
            shared = True
            remarks.append(
                "Episodes run one at a time. If the server keeps them apart by id, set env.session to "
                '"server" or "client", and env.session_key to the key of that id.'
            )
        wrapping = "wrapped in `action`" if self._dialect.wraps_action else "bare"
        description = f"HTTP, {_SESSIONS[self._dialect.session]}, actions {wrapping}"
        self.form = Form(description, 1 if shared else env.concurrency, self._schema, True, shared, remarks)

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
            query = {key: offered} if dialect.id_in_query and key in extra else None
            status, reply = self._connection.request("/reset", extra | self._task, query)
            if status not in (400, 422, 500):
                break
        if not declares_id and key == "session_id":
            key = next((other for other in (key, *_ID_KEYS) if issued_id(reply, other) is not None), key)
        given, dialect = issued_id(reply, key), replace(dialect, key=key)
        found = "server" if given not in (None, offered) else "client" if given or declares_id else "global"
        session = found if self._env.session == "auto" else self._env.session
        dialect = replace(dialect, session=session, takes_seed="seed" in extra)
        HttpSession(self._connection, dialect, self._identity).reset(self._task, 0)  # raises the right error
        return dialect

    def _tried_wrapping(self) -> bool:
        forms = [replace(self._dialect, wraps_action=wraps) for wraps in (False, True)]
        # A valid action may have a price, so a negative reward is read as a refusal only as a last resort.
        for must_not_cost, action in product((False, True), self._candidates()):
            bare, wrapped = (self._accepts(action, form, must_not_cost=must_not_cost) for form in forms)
            if bare != wrapped:
                return wrapped
            # Some take both. That is believable only of a server that does refuse nonsense.
            if bare and not self._accepts({"no_such_action": True}, forms[0], must_not_cost=must_not_cost):
                return False
        raise InputError(
            "It cannot be told whether this server wants an action bare or wrapped in `action`.",
            "Set env.wrap_action to true or false.",
        )

    def _keeps_episodes_apart(self) -> bool:
        """Some servers hand out an id, or ask for one, and then ignore it."""
        action = next((a for a in self._candidates() if self._accepts(a, self._dialect)), None)
        if action is None:
            return False
        if not self._accepts(action, self._dialect, as_stranger=True):
            return True
        first, second = self.session(), self.session()
        first.reset(self._task, 0)
        alone = first.step(action)
        first.reset(self._task, 0)
        second.reset(self._task, 0)
        second.step(action)
        return first.step(action).observation == alone.observation

    def _accepts(
        self, action: Action, dialect: Dialect, as_stranger: bool = False, must_not_cost: bool = False
    ) -> bool:
        session = HttpSession(self._connection, dialect, self._identity)
        session.reset(self._task, 0)
        if as_stranger:
            session.episode_id = uuid.uuid4().hex
        try:
            step = session.step(action)
        except Outage:
            return False
        return step.refusal is None and (not must_not_cost or (step.reward or 0) >= 0)

    def _candidates(self) -> list[Action]:
        example, field = self._env.example_action, self._env.text_field or sole_text_field(self._schema)
        candidates: list[Action] = [example] if isinstance(example, dict) else []
        if field:
            candidates.append({field: example if isinstance(example, str) else "hello"})
        with suppress(Undrawable):
            candidates += [draw(self._schema or {}, random.Random(seed), "hello") for seed in range(4)]
        return [candidate for candidate in candidates if isinstance(candidate, dict)]
