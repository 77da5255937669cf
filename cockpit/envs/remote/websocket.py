"""OpenEnv's WebSocket protocol: one environment for each connection."""

import json
from contextlib import ExitStack, suppress
from typing import Any

from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.sync.client import ClientConnection, connect

from cockpit.envs.interface import Action, EnvInfo, Step
from cockpit.envs.remote.connection import MAX_REPLY_BYTES, Connection
from cockpit.envs.replies import TOKEN_REWARD, error_text, read_reply
from cockpit.envs.schemas import Schema, inlined, without_keys
from cockpit.errors import Outage


class NotSpoken(Outage):
    """There is no /ws, or it has messages of its own."""


class WebSocketSession:
    def __init__(self, connection: Connection, takes_tools: bool = False) -> None:
        self._connection, self._takes_tools = connection, takes_tools
        # The synchronous client answers pings on a thread of its own, however long generation takes.
        self._socket: ClientConnection | None = None
        self._open = ExitStack()
        self._start: tuple[dict[str, Any], Any] | None = None
        """The reset and what it showed, until a step has changed the episode."""

    def reset(self, arguments: dict[str, Any], seed: int) -> Step:
        data = {"seed": seed} | arguments
        if self._socket:
            with suppress(Outage):  # an idle connection may have been dropped, and a reset is safe to repeat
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
            with suppress(ConnectionClosed):  # a full server says so and closes; that can still be read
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
                self._socket.recv(2)  # the server closes once it has freed the session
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

    def _reset(self, data: dict[str, Any]) -> Step:
        kind, reply = self.exchange("reset", data)
        if kind == "error":
            self.close()
            raise Outage(f"The server could not reset with {json.dumps(data)}: {error_text(reply)}")
        step = read_reply(reply, self._connection.env.session_key)
        self._start = data, step.observation
        return step

    def _reopened(self) -> bool:
        """After a validator has closed the connection: go on only if there is nothing to send again."""
        start = self._start
        self.close()
        return start is not None and self._reset(start[0]).observation == start[1]


class WebSocketEnvironment:
    def __init__(self, connection: Connection, arguments: dict[str, Any], is_expected: bool) -> None:
        """Raises NotSpoken. Unless the protocol `is_expected`, a silent socket is soon given up."""
        self._connection, env = connection, connection.env
        first, self._arguments = WebSocketSession(connection), arguments
        try:
            first.exchange("reset", arguments, None if is_expected else min(env.timeout, 5))
            published = connection.document("/schema").get("action")
            schema = without_keys(inlined(published, published), "metadata") if published else None
            tools = self._tools(first, schema)
            capacity = self._capacity()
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

    def _capacity(self) -> int:
        """The sessions that are free now, counting the one already open."""
        with ExitStack() as others:
            for count in range(1, self._connection.env.concurrency):
                session = WebSocketSession(self._connection)
                others.callback(session.close)
                try:
                    session.exchange("reset", self._arguments)
                except Outage:
                    return count
        return self._connection.env.concurrency


def tools_schema(tools: list[dict[str, Any]]) -> Schema:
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
    """Models trained on tool calls write `name`, which means the same."""
    given = action if isinstance(action, dict) else {}
    name = given.get("tool_name", given.get("name"))
    return {"type": "call_tool", "tool_name": name, "arguments": given.get("arguments", {})}


def read_tool_result(step: Step) -> Step:
    """A result repeats itself in several forms; the model is shown one."""
    result = step.observation.get("result") if isinstance(step.observation, dict) else None
    if isinstance(result, dict) and result.get("data") is not None:
        step.observation["result"] = result["data"]
    elif isinstance(result, dict) and isinstance(result.get("content"), list):
        step.observation["result"] = "\n".join(str(part.get("text", "")) for part in result["content"])
    if isinstance(result, dict) and result.get("is_error") and (step.reward or 0) <= TOKEN_REWARD:
        step.refusal = step.refusal or error_text(step.observation["result"])
    if step.refusal:
        step.observation = None  # so that the task stays in view
    return step
