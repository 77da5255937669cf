"""Stands in for `vllm serve`: gives the recorded reply to each recorded request, and fails any other."""

import json
import os
import socketserver
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

RECORDED = Path(__file__).parent.parent / "recorded" / "vllm.json"


def exchange_key(method, path, body, folder):
    return [method, path, json.loads(body.decode().replace(str(folder), "FOLDER") or "null")]


class Replay(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        asked = exchange_key(self.command, self.path, body, Path.cwd())
        known = [[["GET", "/health", None], 200, ""], *json.loads(RECORDED.read_text())]
        status, text = next((reply for key, *reply in known if key == asked), (418, f"not recorded: {asked}"))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    Path("started.json").write_text(json.dumps([sys.argv[1:], dict(os.environ), os.getpid()]))
    [socket] = [word.removeprefix("--uds=") for word in sys.argv if word.startswith("--uds=")]
    socketserver.ThreadingUnixStreamServer(socket, Replay).serve_forever()
