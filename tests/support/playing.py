"""Episodes with scripted replies, through the same code that training uses."""

import time
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import contextmanager
from pathlib import Path

from cockpit.config.env import Env
from cockpit.config.job import Job
from cockpit.config.profiles import resolve_env
from cockpit.envs.opening import open_pool
from cockpit.envs.pool import Start
from cockpit.rollouts.collector import Actor, RolloutCollector
from cockpit.rollouts.environment_task import EnvironmentTask
from cockpit.rollouts.episode import Turn

UP, DOWN, NONSENSE = '{"move": "up"}', '{"move": "down"}', '{"move": "sideways"}'


@contextmanager
def pool_of(record=None, **settings):
    env = resolve_env(Env(**{"context": "fresh"} | settings))
    with open_pool(env, Path("server.log"), record) as env_pool:
        Path("steps.log").write_text("")
        yield env_pool


def play(env_pool, replies, episodes=1, task="default", before_turn=None, batches=None):
    """`replies` are given in order in every episode."""

    def actor(games):
        if before_turn:
            before_turn(games)
        if batches is not None:
            batches.append(len(games))
        return [Turn.written(game.view, replies[len(game.turns)]) for game in games]

    collector = RolloutCollector(env_pool, lambda seconds, _: time.sleep(seconds))
    return collector.play(
        [Start(n // 2, task, n // 2) for n in range(episodes)], Actor.scripted(actor), len(replies)
    )


def task_of(env_pool, steps=1, batch=8, generations=4, **evaluation):
    values = {"train": {"steps": steps, "batch_size": batch}, "rl": {"generations": generations}}
    job = Job(model="none", algorithm="grpo", env=env_pool.env, eval=evaluation, **values)
    return EnvironmentTask(job, env_pool, RolloutCollector(env_pool, lambda *_: None), [])


class Scripted:
    """A policy that is a function of the messages so far."""

    is_repeatable = True

    def __init__(self, answer):
        self.answer = answer

    def submit(self, conversations, seeds, rows=()):
        turns = [Turn.written(messages[-1]["content"], self.answer(messages)) for messages in conversations]
        return Actor.scripted(lambda _: turns).reply([])

    def wait(self, futures):
        wait(futures, return_when=FIRST_COMPLETED)

    def overflow(self, messages, **_):
        return 0


def collected(task, policy, step=1):
    return task.play(policy, task.draw(step).problems, step, None)


def trained_and_held_out(task, answer):
    """The episodes of every step, and those of the evaluation."""
    policy = Scripted(answer)
    batches = [collected(task, policy, step).episodes for step in range(1, task.total_steps + 1)]
    return batches, task.evaluate(policy, lambda _: None, None)


def openings(episodes):
    return [episode.turns[0].prompt for episode in episodes]


def applied_steps():
    return Path("steps.log").read_text().split()
