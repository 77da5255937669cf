"""Episodes with scripted replies, through the same code that training uses."""

import time
from contextlib import contextmanager
from pathlib import Path

from cockpit.envs.opening import open_world
from cockpit.rollouts.arena import Arena
from cockpit.rollouts.episode import Turn
from cockpit.rollouts.game import Start
from cockpit.spec.env import Env
from cockpit.spec.profiles import resolve_env

UP, DOWN, NONSENSE = '{"move": "up"}', '{"move": "down"}', '{"move": "sideways"}'


@contextmanager
def world_of(**settings):
    with open_world(resolve_env(Env(**{"context": "fresh"} | settings)), Path("server.log")) as world:
        Path("steps.log").write_text("")
        yield world


def play(world, replies, episodes=1, task="default", before_turn=None, batches=None):
    """`replies` are given in order in every episode."""

    def player(games):
        if before_turn:
            before_turn(games)
        if batches is not None:
            batches.append(len(games))
        return [Turn.written(game.view, replies[len(game.turns)]) for game in games]

    arena = Arena(world, lambda seconds, _: time.sleep(seconds))
    return arena.play([Start(n // 2, task, n // 2) for n in range(episodes)], player, len(replies))


def applied_steps():
    return Path("steps.log").read_text().split()
