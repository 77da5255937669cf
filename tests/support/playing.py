"""Episodes with scripted replies, through the same code that training uses."""

from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from cockpit.config.env import Env
from cockpit.config.job import Job
from cockpit.config.profiles import resolve_env
from cockpit.envs.opening import open_pool
from cockpit.envs.pool import Start
from cockpit.evaluation.evaluate import evaluate
from cockpit.generation.text_policies import ScriptedPolicy, TextPolicy
from cockpit.rollouts import scheduler
from cockpit.rollouts.environment_player import EnvironmentPlayer
from cockpit.rollouts.environment_task import EnvironmentTask
from cockpit.rollouts.episode import Turn

UP, DOWN, NONSENSE = '{"move": "up"}', '{"move": "down"}', '{"move": "sideways"}'


@contextmanager
def pool_of(record=None, **settings):
    env = resolve_env(Env(**{"context": "fresh"} | settings))
    with open_pool(env, Path("server.log"), record) as env_pool:
        Path("steps.log").write_text("")
        yield env_pool


def play_starts(env_pool, starts, max_turns, reply, in_lockstep=True, player=None):
    """`reply` gets the live episodes that ask together, and gives a text for each."""

    class Actor(TextPolicy):
        is_repeatable = in_lockstep

        def submit(self, conversations, seeds, rows):
            games, turns = [row["live"] for row in rows], [Future() for _ in rows]
            for game, text, turn in zip(games, reply(games), turns, strict=True):
                turn.set_result(Turn.written(game.view, text))
            return turns

    player = player or EnvironmentPlayer(env_pool)
    return scheduler.play(Actor(), player, [(start, max_turns) for start in starts], None)


def play(env_pool, replies, episodes=1, task="default", before_turn=None, batches=None):
    """`replies` are given in order in every episode."""

    def reply(games):
        if before_turn:
            before_turn(games)
        if batches is not None:
            batches.append(len(games))
        return [replies[len(game.turns)] for game in games]

    return play_starts(env_pool, [Start(n // 2, task, n // 2) for n in range(episodes)], len(replies), reply)


def task_of(env_pool, steps=1, batch=8, generations=4, **evaluation):
    values = {"train": {"steps": steps, "batch_size": batch}, "rl": {"generations": generations}}
    job = Job(model="none", algorithm="grpo", env=env_pool.env, eval=evaluation, **values)
    return EnvironmentTask(job, env_pool, wait=lambda *_: None)


def scripted(answer):
    """A policy that is a function of the messages so far."""
    return ScriptedPolicy(lambda messages, row: Turn.written(messages[-1]["content"], answer(messages)))


def played_groups(task, policy, problems, seed):
    groups = task.groups(problems, seed)
    return groups.score(scheduler.play(policy, groups.player, groups.problems, seed), None)


def collected(task, policy, step=1):
    return played_groups(task, policy, task.draw(step).problems, step)


def trained_and_held_out(task, answer):
    """The episodes of every step, and those of the evaluation."""
    policy = scripted(answer)
    batches = [collected(task, policy, step).episodes for step in range(1, task.total_steps + 1)]
    return batches, evaluate(policy, task.held_out())


def openings(episodes):
    return [episode.turns[0].prompt for episode in episodes]


def applied_steps():
    return Path("steps.log").read_text().split()
