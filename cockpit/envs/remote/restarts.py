"""Noticing that a server on this machine was replaced between two requests, which HTTP does not show."""

from contextlib import suppress
from urllib.parse import urlsplit

import psutil

from cockpit.envs.remote.connection import Connection


class ServerIdentity:
    def __init__(self, connection: Connection) -> None:
        self._port = urlsplit(connection.url).port if connection.is_local else None
        self._process = self._find()
        if self._process is None:
            self._port = None  # another user's, or no process of this machine

    def current(self) -> psutil.Process | None:
        """Equal for as long as one process serves the port."""
        process = self._process  # other threads replace it
        with suppress(psutil.Error):
            if process and process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return process
        process = self._process = self._find()
        return process

    def _find(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            for socket in psutil.net_connections("tcp") if self._port else []:
                if socket.status == psutil.CONN_LISTEN and socket.laddr and socket.laddr.port == self._port:
                    return psutil.Process(socket.pid) if socket.pid else None
        return None
