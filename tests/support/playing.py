"""Episodes with scripted replies, through the same code that training uses."""

import time
from contextlib import contextmanager
from pathlib import Path

from cockpit.envs.opening import open_world
from cockpit.envs.world import Start
from cockpit.rollouts.arena import Arena
from cockpit.rollouts.environment_task import EnvironmentTask
from cockpit.rollouts.episode import Turn
from cockpit.spec.env import Env
from cockpit.spec.job import Job
from cockpit.spec.profiles import resolve_env

UP, DOWN, NONSENSE = '{"move": "up"}', '{"move": "down"}', '{"move": "sideways"}'


@contextmanager
def world_of(record=None, **settings):
    env = resolve_env(Env(**{"context": "fresh"} | settings))
    with open_world(env, Path("server.log"), record) as world:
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


def task_of(world, steps=1, batch=8, generations=4, **evaluation):
    values = {"train": {"steps": steps, "batch_size": batch}, "rl": {"generations": generations}}
    job = Job(model="none", algorithm="grpo", env=world.env, eval=evaluation, **values)
    return EnvironmentTask(job, world, Arena(world, lambda *_: None), [])


class Scripted:
    """A policy that is a function of the messages so far."""

    def __init__(self, answer):
        self.answer = answer

    def reply(self, conversations, **_):
        return [Turn.written(messages[-1]["content"], self.answer(messages)) for messages in conversations]

    def overflow(self, messages, **_):
        return 0


def trained_and_held_out(task, answer):
    """The episodes of every step, and those of the evaluation."""
    policy = Scripted(answer)
    batches = [task.collect(policy, step, None).episodes for step in range(1, task.total_steps + 1)]
    return batches, task.evaluate(policy, lambda _: None, None)


def openings(episodes):
    return [episode.turns[0].prompt for episode in episodes]


def applied_steps():
    return Path("steps.log").read_text().split()
