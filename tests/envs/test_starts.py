"""Episodes are compared only with those that began alike, and there is always something to compare."""

import random
import uuid
from collections import defaultdict
from datetime import datetime
from itertools import chain, count, cycle
from pathlib import Path

import pytest
from support.openenv_apps import Quiz, quiz_app, serving
from support.playing import collected, openings, pool_of, scripted, task_of, trained_and_held_out
from support.servers import seen

from cockpit.errors import CockpitError
from cockpit.evaluation.evaluate import evaluate
from cockpit.rollouts.advantages import assign_advantages

SAY = {"say": {"type": "string"}}


def starting(observation):
    class Episode:
        def reset(self, body):
            return seen(observation(body))

        def step(self, body):
            return seen({}, body["say"] == "yes", True) if "say" in body else (422, {"detail": "say it"})

    return Episode


def groups_of(episodes):
    groups = defaultdict(list)
    for episode in episodes:
        groups[episode.group].append(episode.turns[0].prompt)
    return list(groups.values())


def yes_and_no():
    replies = cycle(["yes", "no"])
    return lambda _: next(replies)


def assert_whole_groups_of_one_start(batches):
    for episodes in batches:
        assert [(len(group), len(set(group))) for group in groups_of(episodes)] == [(4, 1), (4, 1)]


@pytest.mark.parametrize("capacity", [1, 3])
def test_a_list_that_each_connection_walks(capacity):
    with serving(quiz_app(Quiz, capacity)) as url, pool_of(url=url) as env_pool:
        task = task_of(env_pool, steps=8 if capacity > 1 else 2)
        batches, held_out = trained_and_held_out(task, lambda said: said[-1]["content"].split()[-1][:-1])
    assert_whole_groups_of_one_start(batches)
    assert {episode.reward for episode in chain(held_out, *batches)} == {1}
    assert openings(held_out) == [f"question: Say {number}." for number in range(4)]
    trained = {f"question: Say {number}." for number in range(4, 4 + 2 * len(batches))}
    assert set(openings(chain(*batches))) == trained


@pytest.mark.parametrize("size", [3, 10])
@pytest.mark.parametrize("order", ["in turn", "at random"])
def test_one_list_for_all_episodes(serve, order, size):
    numbers, chance = cycle(range(size)), random.Random(0)
    pick = (lambda: next(numbers)) if order == "in turn" else (lambda: chance.randrange(size))
    url = serve(starting(lambda _: {"question": f"Q{pick()}"}), SAY)
    with pool_of(url=url) as env_pool:
        task = task_of(env_pool, steps=4 if size == 10 else 2)
        batches, held_out = trained_and_held_out(task, yes_and_no())
    with pool_of(url=url) as env_pool:  # as collect and the run after it each survey the server
        assert openings(trained_and_held_out(task_of(env_pool, steps=1), yes_and_no())[1]) == openings(
            held_out
        )
    assert_whole_groups_of_one_start(batches)
    trained, evaluated = set(openings(chain(*batches))), set(openings(held_out))
    assert (len(trained), len(trained | evaluated)) == ((8, 10) if size == 10 else (3, 3))
    assert ("starts" in task.notes) == (size == 3)


def test_a_server_that_drops_old_episodes_survives_the_extra_resets(serve):
    numbers = cycle(range(5))
    with pool_of(url=serve(starting(lambda _: f"Q{next(numbers)}"), SAY, most_open=6)) as env_pool:
        assert_whole_groups_of_one_start(trained_and_held_out(task_of(env_pool, 2), yes_and_no())[0])


def test_ids_and_times_do_not_make_starts_differ(serve):
    def observation(body):
        return {"board": body["seed"], "note": f"Game {uuid.uuid4()} at {datetime.now().isoformat()}"}

    with pool_of(url=serve(starting(observation), SAY)) as env_pool:
        task = task_of(env_pool)
        [episodes], _ = trained_and_held_out(task, yes_and_no())
    assert (len({episode.start for episode in episodes}), task.notes) == (2, {})


def test_where_no_start_repeats_episodes_with_one_goal_are_compared_and_there_is_a_signal(serve):
    goals, records = cycle("ABC"), count()
    url = serve(starting(lambda _: {"goal": next(goals), "records": next(records)}), SAY)
    with pool_of(url=url) as env_pool:
        task = task_of(env_pool, batch=12)
        [episodes], _ = trained_and_held_out(task, yes_and_no())
    assign_advantages(episodes, "group")
    goals_of_groups = [{prompt.split()[1] for prompt in group} for group in groups_of(episodes)]
    assert sorted(map(list, goals_of_groups)) == [["A"], ["B"], ["C"]]
    assert all(abs(episode.advantage) > 0.5 for episode in episodes)
    assert "same goal" in task.notes["luck"]


def test_where_nothing_repeats_the_run_still_learns_and_says_how(serve):
    numbers = count()
    with pool_of(url=serve(starting(lambda _: {"question": next(numbers)}), SAY)) as env_pool:
        task = task_of(env_pool)
        [episodes], _ = trained_and_held_out(task, yes_and_no())
    assign_advantages(episodes, "group")
    assert all((episode.advantage > 0) == (episode.reward == 1) for episode in episodes)
    assert "same task" in task.notes["luck"]


def test_starts_that_drift_apart_during_a_run_are_not_compared_and_are_counted(serve):
    numbers = count()
    url = serve(starting(lambda body: next(numbers) if Path("drift").exists() else body["seed"]), SAY)
    with pool_of(url=url) as env_pool:
        Path("drift").touch()
        batch = collected(task_of(env_pool), scripted(yes_and_no()))
    assign_advantages(batch.episodes, "group")
    assert ({episode.advantage for episode in batch.episodes}, batch.metrics["unmatched_ratio"]) == ({0}, 1)


def test_a_resumed_run_holds_out_the_same_starts_and_notices_other_questions(serve):
    numbers, prefix, record = cycle(range(11)), ["Q"], Path("environment.json")
    url = serve(starting(lambda _: f"{prefix[0]}{next(numbers)}"), SAY)

    def held_out():
        with pool_of(record, url=url) as env_pool:
            return openings(evaluate(scripted(yes_and_no()), task_of(env_pool).held_out()))

    assert held_out() == held_out()
    prefix[0] = "Other "
    with pytest.raises(CockpitError, match="no longer gives the starts"):
        held_out()
