"""From an [env] table to an environment that is ready for episodes."""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cockpit.data.seeds import digest
from cockpit.envs.interface import Environment
from cockpit.envs.python import PythonEnvironment
from cockpit.envs.remote.connection import Connection
from cockpit.envs.remote.dialects import HttpEnvironment
from cockpit.envs.remote.managed import ManagedServer, free_url
from cockpit.envs.remote.websocket import NotSpoken, WebSocketEnvironment
from cockpit.envs.world import World
from cockpit.errors import CockpitError
from cockpit.home import home
from cockpit.spec.env import Env
from cockpit.spec.profiles import code_of


@contextmanager
def open_world(env: Env, server_log: Path) -> Iterator[World]:
    with ExitStack() as stack:
        revive: Callable[[], None] | None = None
        environment: Environment
        if file := code_of(env):
            environment = PythonEnvironment(env, file)
        else:
            connection = Connection(env, env.url or free_url())
            stack.callback(connection.close)
            if env.command:
                server = ManagedServer(env, connection, server_log)
                stack.callback(server.stop)
                revive = server.ensure_running
                revive()
            release = stack.enter_context(_claim(connection.url))
            environment = _detect(connection)
            if not environment.form.has_global_state:
                release()
        world = World(env, environment, revive)
        stack.callback(world.close)
        world.study()
        yield world


def _detect(connection: Connection) -> Environment:
    connection.require_up()
    protocol, openapi = connection.env.protocol, connection.document("/openapi.json")
    # From 0.2 on, OpenEnv answers plain HTTP too, but with a new environment for every request.
    is_stateless = "OpenEnv Environment HTTP" in str(openapi.get("info")) and "/schema" in openapi.get(
        "paths", {}
    )
    if protocol != "http":
        try:
            return WebSocketEnvironment(connection, is_expected=is_stateless or protocol == "websocket")
        except NotSpoken as error:
            if is_stateless or protocol == "websocket":
                remedy = 'Let WebSockets through to it. Only if /step keeps state, set env.protocol = "http".'
                raise CockpitError(error.cause, remedy) from None
    return HttpEnvironment(connection, openapi)


@contextmanager
def _claim(url: str) -> Iterator[Callable[[], None]]:
    """On a server with one global episode, even a check would wreck the episode of a live run."""
    folder = home() / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"{digest(url.replace('localhost', '127.0.0.1')):x}").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CockpitError(
                f"A run or a check has {url} to itself now.", "Wait for it, or pause it."
            ) from None
        yield lambda: fcntl.flock(file, fcntl.LOCK_UN)
