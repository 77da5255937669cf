"""An OpenAI-compatible server on loopback, whose replies a test's function writes."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextmanager
def openai_server(reply, models=("stand-in",)):
    """`reply` gets the request, and gives a text, a message, a status alone or with headers, or raw bytes."""
    seen = SimpleNamespace(requests=[], keys=set())

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send(200, {"data": [{"id": name} for name in models]})

        def do_POST(self):
            seen.requests.append(request := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            said = reply(request)
            if isinstance(said, int | tuple):
                status, headers = said if isinstance(said, tuple) else (said, {})
                self.send(status, {"error": {"message": f"no, {self.headers['Authorization']}"}}, headers)
                return
            message = {"role": "assistant", "content": said} if isinstance(said, str) else said
            usage = {"prompt_tokens": 10, "completion_tokens": 2}
            whole = {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
            self.send(200, said if isinstance(said, bytes) else whole)

        def send(self, status, value, headers=None):
            seen.keys.add(self.headers["Authorization"])
            body = value if isinstance(value, bytes) else json.dumps(value).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            for header in (headers or {}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        seen.url = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            yield seen
        finally:
            server.shutdown()
