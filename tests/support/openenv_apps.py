"""The same game on the real openenv package, and on FastAPI as people write it by hand."""

import socket
import threading
from contextlib import contextmanager
from typing import Literal

import uvicorn
from fastapi import FastAPI, HTTPException, WebSocket
from fastmcp import FastMCP
from openenv.core.env_server.http_server import create_fastapi_app
from openenv.core.env_server.interfaces import Environment
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation
from openenv.core.env_server.types import Action, Observation, State
from pydantic import BaseModel, field_validator
from support.servers import Game, text_move
from support.shell import wait_for


class Move(Action):
    move: Literal["up", "down"]
    note: str = ""

    @field_validator("note")
    @classmethod
    def polite(cls, note):
        if note == "rude":
            raise ValueError("be polite")
        return note


class Say(Action):
    say: str


class Height(Observation):
    height: int


class Climb(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()

    def reset(self, seed=None, **_):
        self.game = Game(seed)
        return Height(height=self.game.height)

    def step(self, action, **_):
        move = text_move(action.say) if isinstance(action, Say) else action.move
        if move is None:
            raise ValueError("too short")
        reward = self.game.move(move)
        return Height(height=self.game.height, reward=reward, done=self.game.steps >= 3)


class Tools(MCPEnvironment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()

    def __init__(self):
        tools = FastMCP("climb")

        @tools.tool
        def climb(move: Literal["up", "down"]) -> str:
            """Take a step."""
            self.earned = self.game.move(move)
            return f"now at {self.game.height}"

        super().__init__(tools)

    def reset(self, seed=None, **_):
        self.game = Game(seed)
        return Height(height=self.game.height)

    async def step_async(self, action, **options):
        self.earned = None
        observation = await super().step_async(action, **options)
        observation.reward, observation.done = self.earned, self.game.steps >= 3
        return observation

    def _step_impl(self, action, **_):
        raise ValueError("not a tool call")


class Question(Observation):
    question: str = ""


class Quiz(Environment):
    """Ignores the seed, and walks its 20 questions on each connection. Each asks for its number."""

    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()
    number = -1

    def reset(self, **_):
        self.number = (self.number + 1) % 20
        return Question(question=f"Say {self.number}.")

    def step(self, action, **_):
        return Question(reward=action.say == str(self.number), done=True)


def exam(splits):
    class Exam(Quiz):
        """Has the Task API, and states its question only in `metadata`, beside the answer."""

        def list_splits(self):
            return list(splits)

        def num_tasks(self, split):
            return splits[split]

        def reset(self, split="train", index=0, **_):
            self.number = range(splits[split])[index]
            return Question(metadata={"task": f"Say {split} {self.number}.", "answer": "SOLUTION"})

    return Exam


def quiz_app(environment, capacity=4):
    return create_fastapi_app(environment, Say, Question, max_concurrent_envs=capacity)


def openenv_app(capacity, action=Move):
    if action is CallToolAction:
        return create_fastapi_app(Tools, action, CallToolObservation, max_concurrent_envs=capacity)
    return create_fastapi_app(Climb, action, Height, max_concurrent_envs=capacity)


def fastapi_app():
    """Its action is a string called `action`, and its /ws has messages of its own."""
    app, games = FastAPI(), {}

    class Body(BaseModel):
        session_id: str
        action: Literal["up", "down"]

    @app.post("/reset")
    async def reset():
        games[key := str(len(games))] = Game(0)
        return {"session_id": key, "height": games[key].height}

    @app.post("/step")
    async def step(body: Body):
        if body.session_id not in games:
            raise HTTPException(404)
        game = games[body.session_id]
        return {
            "reward": game.move(body.action),
            "observation": {"height": game.height},
            "done": game.steps >= 3,
        }

    @app.websocket("/ws")
    async def chatter(connection: WebSocket):
        await connection.accept()
        await connection.receive_text()
        await connection.send_json({"event": "hello"})

    return app


@contextmanager
def serving(app, **config):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="critical", **config))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        wait_for(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(10)
