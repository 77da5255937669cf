"""A server that cockpit starts, on loopback only, and that ends when cockpit's process does."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from cockpit.config.env import Env
from cockpit.config.profiles import is_loopback
from cockpit.envs.remote.connection import Connection
from cockpit.errors import CockpitError, Outage
from cockpit.guard import guarded
from cockpit.logs import Log
from cockpit.text import one_line

HOST = "127.0.0.1"


def free_url() -> str:
    with socket.create_server((HOST, 0)) as placeholder:
        return f"http://{HOST}:{placeholder.getsockname()[1]}"


class ManagedServer:
    def __init__(self, env: Env, connection: Connection, log: Path) -> None:
        self._env = env
        self._connection = connection
        self._log_file = log
        self._address = urlsplit(connection.url)
        self._guard: subprocess.Popen[bytes] | None = None

    def ensure_running(self) -> None:
        if self._guard and self._guard.poll() is None:
            return
        host, port = self._address.hostname or HOST, self._address.port or 80
        with suppress(OSError), socket.create_connection((host, port), 2):
            raise CockpitError(
                f"Something else is already listening on port {port}.",
                "End it, or leave env.url out so that a free port is used.",
            )
        fillers = {"{host}": host, "{port}": str(port), "{python}": sys.executable}
        words = self._env.command or []
        for mark, value in fillers.items():
            words = [word.replace(mark, value) for word in words]
        self._log = Log(self._log_file, appends=True)
        with self._log as log:
            self._guard = subprocess.Popen(
                guarded(*words),
                cwd=self._env.directory,
                env=os.environ | {"HOST": host, "PORT": str(port), "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # The guard must survive its owner's SIGKILL to clean up.
            )
        try:
            self._await(self._guard)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if self._guard:
            self._guard.communicate()

    def _await(self, guard: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + max(self._env.patience, 30)
        while guard.poll() is None:
            self._refuse_exposure(guard)
            with suppress(Outage):
                self._connection.require_up()
                self._refuse_exposure(guard)
                return
            if time.monotonic() > deadline:
                advice = f"Raise env.patience. {self._last_words()}"
                raise CockpitError("The server did not answer in time.", advice)
            time.sleep(0.1)
        raise CockpitError(f"The server ended with status {guard.returncode}.", self._last_words())

    def _refuse_exposure(self, guard: subprocess.Popen[bytes]) -> None:
        with suppress(psutil.Error):
            for process in psutil.Process(guard.pid).children(recursive=True):
                for opened in process.net_connections("tcp"):
                    if opened.status == psutil.CONN_LISTEN and not is_loopback(opened.laddr.ip):
                        raise CockpitError(
                            f"The server listens on {opened.laddr.ip}, open to the network, so it was ended.",
                            "Make env.command bind {host}.",
                        )

    def _last_words(self) -> str:
        lines = self._log.lines()
        return f"It said: {one_line(self._connection.hide(lines[-1]))}" if lines else ""
