"""What every request to one server shares: its address, headers, pacing and limits."""

import json
import os
import threading
import time
from contextlib import suppress
from string import Template
from typing import Any
from urllib.parse import urlsplit

import httpx
import psutil

from cockpit.config.env import Env
from cockpit.config.profiles import is_loopback
from cockpit.errors import InputError, Outage
from cockpit.files import MAX_DEPTH, is_too_deep

MAX_REPLY_BYTES = 16_000_000


def headers_of(env: Env) -> dict[str, str]:
    try:
        headers = {name: Template(text).substitute(os.environ).strip() for name, text in env.headers.items()}
    except (KeyError, ValueError) as error:
        cause = f"env.headers needs the variable {error}, which is not set."
        raise InputError(cause, key="env.headers") from None
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            cause = f"The header {name} holds characters that HTTP does not allow."
            raise InputError(cause, key="env.headers")
    return headers


class Connection:
    def __init__(self, env: Env, url: str) -> None:
        self.env = env
        self.url = url
        self.headers = headers_of(env)
        self.is_local = is_loopback(urlsplit(url).hostname)
        variables = (name for text in env.headers.values() for name in Template(text).get_identifiers())
        self._secrets = [secret for name in variables if len(secret := os.environ[name].strip()) >= 6]
        # Without keep-alive, a step never meets a connection that the server is just closing.
        limits = httpx.Limits(max_keepalive_connections=0 if self.is_local else None, keepalive_expiry=2)
        self._client = httpx.Client(
            headers=self.headers, timeout=env.timeout, limits=limits, trust_env=not self.is_local
        )
        self._turn = threading.Lock()
        self._last_request = 0.0

    def wait_for_turn(self) -> None:
        with self._turn:
            time.sleep(max(self._last_request + self.env.pace - time.monotonic(), 0))
            self._last_request = time.monotonic()

    def request(self, path: str, body: Any = None, query: dict[str, Any] | None = None) -> tuple[int, Any]:
        """Send one GET, or one POST if there is a body. Return the status and the reply, parsed if JSON."""
        self.wait_for_turn()
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        url = self.url + path
        kind = {"Content-Type": "application/json"}
        try:
            with self._client.stream(method, url, content=content, params=query, headers=kind) as reply:
                received = bytearray()
                for chunk in reply.iter_bytes():
                    received += chunk
                    if len(received) > MAX_REPLY_BYTES:
                        raise Outage(f"{url} sent more than {MAX_REPLY_BYTES:,} bytes.")
        except httpx.HTTPError as error:
            raise Outage(f"{url} did not answer ({self.hide(str(error)) or 'timed out'}).") from None
        if reply.status_code in (401, 403) and body is not None:
            raise Outage(f"{url} answered {reply.status_code}.", "Check env.headers.")
        return reply.status_code, self.parse(received.decode(errors="replace"))

    def parse(self, text: str) -> Any:
        try:
            reply = json.loads(self.hide(text))
        except (ValueError, RecursionError):
            return self.hide(text)
        if is_too_deep(reply):
            raise Outage(f"{self.url} sent a reply that is nested more than {MAX_DEPTH} levels deep.")
        return reply

    def hide(self, text: str) -> str:
        """Mask the headers' secrets, since a server may echo one and what it says is stored with the run."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    def document(self, path: str) -> dict[str, Any]:
        status, reply = self.request(path)
        return reply if status == 200 and isinstance(reply, dict) else {}

    def require_up(self) -> None:
        """Raise Outage unless the server is up. One without /health is up if it answers at all."""
        status, _ = self.request("/health")
        if status >= 500 and status != 501:
            raise Outage(f"{self.url}/health answered {status}.")

    def close(self) -> None:
        self._client.close()


class ServerIdentity:
    def __init__(self, connection: Connection) -> None:
        self._port = urlsplit(connection.url).port if connection.is_local else None
        self._process = self._find()
        if self._process is None:
            self._port = None  # The process is another user's, or is not on this machine.

    def current(self) -> psutil.Process | None:
        """Return the server's process, which compares equal for as long as it serves the port."""
        process = self._process  # Other threads may replace the attribute.
        with suppress(psutil.Error):
            if process and process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return process
        process = self._process = self._find()
        return process

    def _find(self) -> psutil.Process | None:
        if not self._port:
            return None
        with suppress(psutil.Error):
            for socket in psutil.net_connections("tcp"):
                if socket.status == psutil.CONN_LISTEN and socket.laddr and socket.laddr.port == self._port:
                    return psutil.Process(socket.pid) if socket.pid else None
        return None
