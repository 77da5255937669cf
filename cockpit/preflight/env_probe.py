"""Trying an environment before a run. As a process, it reads an [env] table and prints what it found."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cockpit.envs.opening import open_world
from cockpit.envs.remarks import remarks
from cockpit.envs.world import NONSENSE, World
from cockpit.preflight.child import serve
from cockpit.preflight.env_settings import check_settings
from cockpit.rollouts.episode import Turn
from cockpit.rollouts.game import Game, Start
from cockpit.spec.env import Env


@contextmanager
def trial_world(env: Env) -> Iterator[World]:
    check_settings(env)
    with tempfile.TemporaryDirectory() as folder, open_world(env, Path(folder, "server.log")) as world:
        yield world


def probe(env: Env) -> dict[str, Any]:
    with trial_world(env) as world:
        found, start = world.findings, Start(0, next(iter(env.task_arguments)), 1)
        prompt = Game(world, world.sessions[0], start, 1).messages()
        valid = _earnings(world, start, found.valid_reply) if found.valid_reply else None
        invalid = _earnings(world, start, "???" if world.actions.is_text else NONSENSE)
        said = remarks(world)
        if invalid["refusal"] is None and not world.actions.is_text:
            said.append("Nonsense was accepted. If the server refuses in its own way, set env.refused_when.")
        return {
            "form": world.form.description,
            "capacity": world.form.capacity,
            "reset_seconds": found.reset_seconds,
            "step_seconds": found.step_seconds,
            "starts_repeat": all(found.repeats.values()),
            "tasks": list(env.task_arguments),
            "actions": "text" if world.actions.is_text else "json",
            "score": f"{env.score} of {env.score_field}" if env.score in ("field", "gain") else env.score,
            "prompt": prompt,
            "valid": valid,
            "invalid": invalid,
            "remarks": said,
        }


def _earnings(world: World, start: Start, reply: str) -> dict[str, Any]:
    game, turn = Game(world, world.sessions[0], start, max_turns=1), Turn.written("", reply)
    game.take(turn)
    assert turn.outcome
    return {"reply": reply, "score": game.episode().reward, "refusal": turn.outcome.refusal}


if __name__ == "__main__":
    serve(lambda request: iter([probe(Env.model_validate(request))]))
