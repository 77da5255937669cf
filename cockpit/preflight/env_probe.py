"""Trying an environment before a run."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cockpit.config.env import Env
from cockpit.config.job import Rl
from cockpit.envs.opening import open_pool
from cockpit.envs.pool import EnvPool
from cockpit.envs.probing import nonsense_reply
from cockpit.envs.remarks import remarks, score_problem
from cockpit.preflight.check import check_env_settings
from cockpit.preflight.findings import (
    Earnings,
    EnvFindings,
)
from cockpit.rollouts.episode import Turn
from cockpit.rollouts.live_episode import LiveEpisode
from cockpit.workers.protocol import Listener


@contextmanager
def trial_pool(env: Env, rl: Rl | None = None) -> Iterator[EnvPool]:
    check_env_settings(env)
    with (
        tempfile.TemporaryDirectory() as folder,
        open_pool(env, Path(folder, "server.log"), None, rl) as env_pool,
    ):
        yield env_pool


def probe(_: Listener, env: Env, rl: Rl | None = None) -> EnvFindings:
    with trial_pool(env, rl) as env_pool:
        found, problem = env_pool.findings, score_problem(env_pool)
        prompt = LiveEpisode(env_pool, env_pool.sessions[0], env_pool.first_start, 1).messages()
        valid = _earnings(env_pool, found.valid_reply) if found.valid_reply else None
        invalid = _earnings(env_pool, nonsense_reply(env_pool))
        said = remarks(env_pool)
        if invalid["refusal"] is None and not env_pool.actions.is_text:
            said.append("Nonsense was accepted. If the server refuses in its own way, set env.refused_when.")
        return {
            "form": env_pool.info.description,
            "capacity": env_pool.info.capacity,
            "reset_seconds": found.reset_seconds,
            "step_seconds": found.step_seconds,
            "starts_repeat": all(found.repeats.values()),
            "starts_matched": sum(len(starts.pool) for starts in found.starts.values()),
            "tasks": list(env_pool.tasks),
            "rows": {name: task.size for name, task in env_pool.tasks.items() if task.key},
            "held_out_split": next(
                (n for n, task in env_pool.tasks.items() if task.role == "held_out"), None
            ),
            "actions": "text" if env_pool.actions.is_text else "json",
            "score": f"{env.score} of {env.score_field}"
            if env.score in ("field", "gain")
            else env_pool.score,
            "stalling": found.stalling.described(env_pool.score) if found.stalling else None,
            "problem": str(problem) if problem else None,
            "prompt": prompt,
            "valid": valid,
            "invalid": invalid,
            "remarks": said,
        }


def _earnings(env_pool: EnvPool, reply: str) -> Earnings:
    live = LiveEpisode(env_pool, env_pool.sessions[0], env_pool.first_start, max_turns=1)
    reply = env_pool.actions.write(env_pool.adapted(env_pool.actions.parse(reply), live.seen))
    turn = Turn.written("", reply)
    live.take(turn)
    score = live.episode().reward
    assert turn.outcome and score is not None
    return {"reply": reply, "score": score, "refusal": turn.outcome.refusal}
