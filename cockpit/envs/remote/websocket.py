"""OpenEnv's WebSocket protocol: one environment for each connection."""

import json
from contextlib import ExitStack, suppress
from typing import Any

from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.sync.client import ClientConnection, connect

from cockpit.data.schemas import Schema
from cockpit.envs.interface import Action, EnvInfo, ResetArguments, Step
from cockpit.envs.remote.connection import MAX_REPLY_BYTES, Connection
from cockpit.envs.replies import TOKEN_REWARD, error_text, read_reply
from cockpit.envs.schemas import inlined, without_keys
from cockpit.errors import Outage


class NotSpoken(Outage):
    """The server has no /ws, or speaks messages of its own there."""


class WebSocketSession:
    def __init__(self, connection: Connection, takes_tools: bool = False) -> None:
        self._connection = connection
        self._takes_tools = takes_tools
        # The synchronous client answers pings on a thread of its own, however long generation takes.
        self._socket: ClientConnection | None = None
        self._open = ExitStack()
        self._start: tuple[ResetArguments, Any] | None = None
        """The reset and what it showed, until a step has changed the episode."""

    def reset(self, arguments: ResetArguments, seed: int) -> Step:
        data = {"seed": seed} | arguments
        if self._socket:
            with suppress(Outage):  # An idle connection may have been dropped, and a reset is safe to repeat.
                return self._reset(data)
        return self._reset(data)

    def step(self, action: Action) -> Step:
        kind, data = self.exchange("step", as_tool_call(action) if self._takes_tools else action)
        if kind == "observation":
            self._start = None
            step = read_reply(data, self._connection.env.session_key)
            return read_tool_result(step) if self._takes_tools else step
        code = data.get("code")
        step = Step(refusal=error_text(data), crashed=code in ("EXECUTION_ERROR", "SESSION_ERROR"))
        if code == "SESSION_ERROR":
            step.aborted = not self._reopened()
        return step

    def exchange(self, kind: str, data: Any, timeout: float | None = None) -> tuple[str, dict[str, Any]]:
        self._connection.wait_for_turn()
        try:
            socket = self._socket or self._connect()
            with suppress(ConnectionClosed):  # A full server says so and closes, which can still be read.
                socket.send(json.dumps({"type": kind, "data": data}))
            frame = socket.recv(timeout or self._connection.env.timeout, decode=True)
        except (WebSocketException, OSError) as error:
            self.close()
            failure = NotSpoken if kind == "reset" else Outage
            said = self._connection.hide(str(error)) or "timed out"
            raise failure(f"{self._connection.url}/ws did not answer ({said}).") from None
        return self._read(self._connection.parse(frame))

    def close(self) -> None:
        if self._socket:
            with suppress(WebSocketException, OSError):
                self._socket.send(json.dumps({"type": "close"}))
                self._socket.recv(2)  # The server closes once it has freed the session.
        self._open.close()
        self._socket = None

    def _connect(self) -> ClientConnection:
        connection = self._connection
        self._socket = self._open.enter_context(
            connect(
                connection.url.replace("http", "ws", 1) + "/ws",
                additional_headers=connection.headers,
                proxy=None if connection.is_local else True,
                open_timeout=connection.env.timeout,
                close_timeout=2,
                ping_interval=None,
                max_size=MAX_REPLY_BYTES,
            )
        )
        return self._socket

    def _read(self, reply: Any) -> tuple[str, dict[str, Any]]:
        kind, data = (reply.get("type"), reply.get("data")) if isinstance(reply, dict) else (None, None)
        standard = {"observation": "observation", "error": "code"}.get(str(kind))
        if not isinstance(data, dict) or standard not in data:
            self.close()
            raise NotSpoken(f"{self._connection.url}/ws does not speak OpenEnv's messages.")
        if kind == "error" and data["code"] in ("CAPACITY_REACHED", "FACTORY_ERROR"):
            self.close()
            raise Outage(f"The server gives no session: {error_text(data)}", "Is something else using it?")
        return str(kind), data

    def _reset(self, data: ResetArguments) -> Step:
        kind, reply = self.exchange("reset", data)
        if kind == "error":
            self.close()
            raise Outage(f"The server could not reset with {json.dumps(data)}: {error_text(reply)}")
        step = read_reply(reply, self._connection.env.session_key)
        self._start = data, step.observation
        return step

    def _reopened(self) -> bool:
        """Reconnect after a validator has closed the socket. Return whether a reset restored the episode."""
        start = self._start
        self.close()
        return start is not None and self._reset(start[0]).observation == start[1]


class WebSocketEnvironment:
    def __init__(self, connection: Connection, arguments: ResetArguments, is_expected: bool) -> None:
        """Study the server, or raise NotSpoken. Unless `is_expected`, a silent socket is soon given up."""
        self._connection = connection
        env, first = connection.env, WebSocketSession(connection)
        try:
            first.exchange("reset", arguments, None if is_expected else min(env.timeout, 5))
            published = connection.document("/schema").get("action")
            schema = without_keys(inlined(published, published), "metadata") if published else None
            tools = self._tools(first, schema)
            capacity = self._capacity(arguments)
        finally:
            first.close()
        self._takes_tools = tools is not None
        description = "OpenEnv over WebSocket" + (", with tools" if tools else "")
        self.info = EnvInfo(description, capacity, env.action_schema or tools or schema)

    def session(self) -> WebSocketSession:
        return WebSocketSession(self._connection, self._takes_tools)

    def _tools(self, session: WebSocketSession, schema: Schema | None) -> Schema | None:
        if (properties := (schema or {}).get("properties")) and "tool_name" not in properties:
            return None
        _, reply = session.exchange("step", {"type": "list_tools"})
        listed = reply.get("observation")
        return tools_schema(listed["tools"]) if isinstance(listed, dict) and listed.get("tools") else None

    def _capacity(self, arguments: ResetArguments) -> int:
        """Return how many sessions are free now, counting the one that is already open."""
        with ExitStack() as others:
            for count in range(1, self._connection.env.concurrency):
                session = WebSocketSession(self._connection)
                others.callback(session.close)
                try:
                    session.exchange("reset", arguments)
                except Outage:
                    return count
        return self._connection.env.concurrency


def tools_schema(tools: list[Schema]) -> Schema:
    calls = [
        {
            "description": tool.get("description", ""),
            "properties": {
                "tool_name": {"const": tool["name"]},
                "arguments": inlined(tool.get("input_schema", {}), tool.get("input_schema", {})),
            },
            "required": ["tool_name", "arguments"],
        }
        for tool in tools
    ]
    return {"anyOf": calls}


def as_tool_call(action: Action) -> dict[str, Any]:
    """Return an action as a tool call. Models trained on tool calls write `name` for `tool_name`."""
    given = action if isinstance(action, dict) else {}
    name = given.get("tool_name", given.get("name"))
    return {"type": "call_tool", "tool_name": name, "arguments": given.get("arguments", {})}


def read_tool_result(step: Step) -> Step:
    """Keep one form of a tool's result for the model, since the result repeats itself in several."""
    result = step.observation.get("result") if isinstance(step.observation, dict) else None
    if isinstance(result, dict) and result.get("data") is not None:
        step.observation["result"] = result["data"]
    elif isinstance(result, dict) and isinstance(result.get("content"), list):
        step.observation["result"] = "\n".join(str(part.get("text", "")) for part in result["content"])
    if isinstance(result, dict) and result.get("is_error") and (step.reward or 0) <= TOKEN_REWARD:
        step.refusal = step.refusal or error_text(step.observation["result"])
    if step.refusal:
        step.observation = None  # This keeps the task in view.
    return step
