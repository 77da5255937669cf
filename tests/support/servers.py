"""One small game behind every form of server: `python servers.py PORT OPTION=VALUE...`.

Each `up` earns 1 and each `down` costs 1, for three steps. Every step that is applied goes to steps.log.
"""

import json
import random
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SCHEMA = {"type": "object", "properties": {"move": {"enum": ["up", "down"]}}, "required": ["move"]}
DEFAULTS = {
    "state": "global",  # server, client, ignored, echoed
    "body": "bare",  # wrapped, either
    "reply": "wrapped",  # bare
    "reward": "number",  # object
    "invalid": "422",  # 400, 500, penalty, error
    "schema": "yes",
    "starts": "seeded",
    "text": "",
    "token": "",
}


class Game:
    def __init__(self, seed=None):
        self.height, self.steps = random.Random(seed).randrange(10, 1000), 0

    def move(self, move):
        reward = 1 if move == "up" else -1
        self.height, self.steps = self.height + reward, self.steps + 1
        with Path("steps.log").open("a") as log:
            print(move, file=log)
        return reward


def text_move(text):
    return "up" if set("abcdfgi") & set(text) else "down" if len(text) > 2 else None


class Handler(BaseHTTPRequestHandler):
    options = DEFAULTS
    games = {"default": Game()}

    def do_GET(self):
        text_schema = {"properties": {"say": {"type": "string"}}}
        pages = {"/health": {"status": "ok"}}
        if self.options["schema"] == "yes":
            pages["/schema"] = {"action": text_schema if self.options["text"] else SCHEMA}
        self.answer(200 if self.path in pages else 404, pages.get(self.path, {}))

    def do_POST(self):
        body, state = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.options["state"]
        if self.options["token"] and self.headers["Authorization"] != f"Bearer {self.options['token']}":
            return self.answer(401, {})
        key = body.pop("session_id", "default")
        if self.path == "/reset":
            key = uuid.uuid4().hex if state in ("server", "ignored") else key
            game = Game(body.get("seed") if self.options["starts"] == "seeded" else None)
            self.games[key if state in ("server", "client") else "default"] = game
            return self.reply(game, None, {} if state == "global" else {"session_id": key})
        game = self.games.get(key if state in ("server", "client") else "default")
        if game is None:
            return self.answer(404, {"detail": "gone"})
        action = {"bare": body, "wrapped": body.get("action", {}), "either": body.get("action", body)}[
            self.options["body"]
        ]
        move = text_move(action.get("say", "")) if self.options["text"] else action.get("move")
        if Path("broken").exists():
            return self.answer(500, {"detail": "the database is away"})
        if move not in ("up", "down"):
            return self.refuse(game, move)
        reward = game.move(move)
        if Path("slow").exists():
            Path("slow").unlink()
            time.sleep(1.5)
        return self.reply(game, reward, {})

    def refuse(self, game, move):
        how = self.options["invalid"]
        if how == "penalty":
            return self.reply(game, -0.25, {})
        how = "422" if how == "404" and move is None else how
        said = f"no move {move} from {self.headers['Authorization']}"
        return (
            self.answer(200, {"error": said}) if how == "error" else self.answer(int(how), {"detail": said})
        )

    def reply(self, game, reward, identity):
        observation, done = {"height": game.height}, game.steps >= 3
        if self.options["reward"] == "object" and reward is not None:
            reward = {"value": reward, "breakdown": {"climb": reward}}
        seen = {"observation": observation, "info": {}} if self.options["reply"] == "wrapped" else observation
        self.answer(200, seen | {"reward": reward, "done": done} | identity)

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


def hand_written(port=0, **options):
    handler = type("Handler", (Handler,), {"options": DEFAULTS | options, "games": {"default": Game()}})
    return Server(("127.0.0.1", port), handler)


class Custom(Handler):
    """Serves a class with `reset(body)` and `step(body)`, under ids. Each may return a status and a reply."""

    def do_GET(self):
        self.answer(200 if self.path in self.pages else 404, self.pages.get(self.path, {}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key, is_reset = body.pop("session_id", None), self.path == "/reset"
        if is_reset:
            key = uuid.uuid4().hex
            self.games[key] = self.episode()
            for oldest in list(self.games)[: -self.most_open]:
                self.games.pop(oldest, None)
        if (game := self.games.get(key)) is None:
            return self.answer(404, {"detail": "gone"})
        reply = game.reset(body) if is_reset else game.step(body)
        status, reply = reply if isinstance(reply, tuple) else (200, reply)
        if is_reset and isinstance(reply, list):  # Gym's pair, whose second part is the info
            return self.answer(status, [reply[0], reply[1] | {"session_id": key}])
        return self.answer(status, reply | {"session_id": key} if is_reset else reply)


def custom(episode, action=None, pages=None, most_open=10**6):
    """`action` has the schemas of an action's fields, of which the first is required."""
    pages = {} if pages is None else pages
    if action:
        pages["/schema"] = {"action": {"type": "object", "properties": action, "required": list(action)[:1]}}
    members = {"episode": episode, "pages": pages, "games": {}, "most_open": most_open}
    return Server(("127.0.0.1", 0), type("Custom", (Custom,), members))


def seen(observation, reward=0, done=False, **more):
    return {"observation": observation, "reward": reward, "done": done, **more}


def in_thread(server):
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


if __name__ == "__main__":
    print("serving")
    hand_written(int(sys.argv[1]), **dict(option.split("=") for option in sys.argv[2:])).serve_forever()
