"""Trying an environment before a run. As a process, it reads an [env] table and prints what it found."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cockpit.envs.opening import open_world
from cockpit.envs.probing import nonsense_reply
from cockpit.envs.remarks import remarks, score_problem
from cockpit.envs.world import World
from cockpit.preflight.child import serve
from cockpit.preflight.env_settings import check_settings
from cockpit.rollouts.episode import Turn
from cockpit.rollouts.game import Game
from cockpit.spec.env import Env


@contextmanager
def trial_world(env: Env) -> Iterator[World]:
    check_settings(env)
    with tempfile.TemporaryDirectory() as folder, open_world(env, Path(folder, "server.log")) as world:
        yield world


def probe(env: Env) -> dict[str, Any]:
    with trial_world(env) as world:
        found, problem = world.findings, score_problem(world)
        prompt = Game(world, world.sessions[0], world.first_start, 1).messages()
        valid = _earnings(world, found.valid_reply) if found.valid_reply else None
        invalid = _earnings(world, nonsense_reply(world))
        said = remarks(world)
        if invalid["refusal"] is None and not world.actions.is_text:
            said.append("Nonsense was accepted. If the server refuses in its own way, set env.refused_when.")
        return {
            "form": world.form.description,
            "capacity": world.form.capacity,
            "reset_seconds": found.reset_seconds,
            "step_seconds": found.step_seconds,
            "starts_repeat": all(found.repeats.values()),
            "starts_matched": sum(len(starts.pool) for starts in found.starts.values()),
            "tasks": list(world.tasks),
            "rows": {name: task.size for name, task in world.tasks.items() if task.key},
            "held_out_split": next((n for n, task in world.tasks.items() if task.role == "held_out"), None),
            "actions": "text" if world.actions.is_text else "json",
            "score": f"{env.score} of {env.score_field}" if env.score in ("field", "gain") else world.score,
            "stalling": found.stalling and found.stalling.described(world.score),
            "problem": problem and str(problem),
            "prompt": prompt,
            "valid": valid,
            "invalid": invalid,
            "remarks": said,
        }


def _earnings(world: World, reply: str) -> dict[str, Any]:
    game = Game(world, world.sessions[0], world.first_start, max_turns=1)
    reply = world.actions.write(world.adapted(world.actions.parse(reply), game.seen))
    turn = Turn.written("", reply)
    game.take(turn)
    assert turn.outcome
    return {"reply": reply, "score": game.episode().reward, "refusal": turn.outcome.refusal}


if __name__ == "__main__":
    serve(lambda request: iter([probe(Env.model_validate(request))]))
