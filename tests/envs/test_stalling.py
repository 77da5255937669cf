"""Episodes reach their end, and dragging one out does not win unnoticed."""

from difflib import SequenceMatcher
from itertools import count

import pytest
from support.playing import collected, play, pool_of, scripted, task_of
from support.servers import seen
from support.shell import cockpit

from cockpit.config.job import Job
from cockpit.errors import InputError, Paused
from cockpit.preflight.check import plan_job
from cockpit.preflight.full import preflight
from cockpit.workers.protocol import Listener

SAY, DO = {"say": {"type": "string"}}, {"do": {"enum": ["query", "finish"]}}
QUERY, FINISH = '{"do": "query"}', '{"do": "finish"}'


def game(field, turn):
    """`turn` gives an observation, a reward and whether it is over, from the action and the turn's number."""

    class Episode:
        def reset(self, body):
            self.turns = count(1)
            return seen({"goal": "Win."})

        def step(self, body):
            return seen(*turn(body[field], next(self.turns))) if field in body else (422, {"detail": "no"})

    return Episode


def attempts(quality):
    def turn(said, number):
        reward = quality(said)
        return {"feedback": f"Attempt {number} of 8 scored {reward}"}, reward, reward == 1 or number == 8

    return game("say", turn)


def queries(for_finishing, progress=False, paid_turns=10):
    def turn(do, number):
        observation = {"budget_remaining": 10 - number, "found": min(number, paid_turns) * progress}
        reward = for_finishing if do == "finish" else 0.3 * (number <= paid_turns)
        return observation, reward, do == "finish" or number == 10

    return game("do", turn)


@pytest.mark.parametrize(("settings", "reward", "cut"), [({}, 1, 0), ({"max_turns": 8}, 0, 1)])
def test_a_long_episode_is_played_to_its_end_and_cut_ones_are_counted(serve, settings, reward, cut):
    url = serve(game("say", lambda _, number: ({"at": number}, number == 10, number == 10)), SAY)
    with pool_of(url=url, **settings) as env_pool:
        batch = collected(task_of(env_pool, batch=4), scripted(lambda _: "on"))
    assert {(episode.reward, "cut" in episode.extra) for episode in batch.episodes} == {(reward, cut)}
    assert batch.metrics["cut_ratio"] == cut


def test_near_misses_do_not_add_up_to_more_than_the_answer(serve):
    url = serve(attempts(lambda said: SequenceMatcher(None, said, "yellow").ratio()), SAY)
    with pool_of(url=url) as env_pool:
        scripts = (["yellow"], [*["mellow"] * 7, "yellow"], ["mellow"] * 8)
        at_once, at_last, never = (play(env_pool, replies)[0].reward for replies in scripts)
        assert "scored by its last reward" in task_of(env_pool).notes["stalling"]
    assert at_once == at_last == 1 > never


def test_the_check_compares_repeating_with_finishing(serve):
    url = serve(queries(1), DO)
    said = cockpit("env", "check", url).stdout
    assert "scored by last" in said
    assert f"repeating {QUERY} earns 3 in 10 turns; finishing with {FINISH} earns 1 in 1 turn" in said
    with pool_of(url=url) as env_pool:
        assert play(env_pool, [QUERY] * 10)[0].reward < play(env_pool, [QUERY, FINISH])[0].reward == 1


def test_a_sum_that_someone_chose_is_kept_and_its_stalling_is_counted(serve):
    replies = iter([FINISH, *[QUERY] * 40])
    with pool_of(url=serve(queries(1), DO), score="sum") as env_pool:
        task = task_of(env_pool, batch=4)
        batch = collected(task, scripted(lambda _: next(replies)))
    assert [episode.reward for episode in batch.episodes] == pytest.approx([1, 3, 3, 3])
    assert (batch.metrics["stalling_ratio"], task.notes["stalling"][:13]) == (1, "Stalling wins")


def test_where_stalling_may_be_surviving_the_user_must_choose(serve):
    url = serve(queries(0, progress=True), DO)
    with pool_of(url=url) as env_pool, pytest.raises(InputError, match=r"Stalling wins.*Set env\.score"):
        task_of(env_pool)
    assert "Set env.score" in cockpit("env", "check", url, status=2).stderr
    found = preflight(plan_job(Job(model="some/model", algorithm="grpo", env={"url": url})), Listener())
    assert [problem["key"] for problem in found["problems"]] == ["env.score"]


@pytest.mark.parametrize(
    "episode",
    [
        queries(5),
        queries(-1, progress=True),
        queries(0, progress=True, paid_turns=4),
        game("do", lambda do, number: ({}, 0.5 * (do == "query"), number == 4)),
        game("do", lambda do, number: ({"left": 5 - number}, 0.1 + (number == 5), number == 5)),
    ],
    ids=[
        "finishing pays more",
        "ending is losing",
        "progress runs out",
        "fixed length",
        "a bonus at the end",
    ],
)
def test_rewards_that_are_meant_to_add_up_are_summed(serve, episode):
    with pool_of(url=serve(episode, DO)) as env_pool:
        task = task_of(env_pool, batch=4)
        [scored] = play(env_pool, [QUERY] * 3)
        assert collected(task, scripted(lambda _: QUERY)).metrics["stalling_ratio"] == 0
    assert scored.reward == pytest.approx(3 * scored.turns[0].outcome.reward)


def test_stalling_that_the_probe_could_not_find_is_not_trained_on(serve):
    url = serve(attempts(lambda said: {"near": 0.6, "right": 1}.get(said, 0)), SAY)
    replies = iter(["right", *["near"] * 24])
    with pool_of(url=url) as env_pool, pytest.raises(Paused, match=r"4\.8 in 8 turns.*earns 1 in 1 turn"):
        collected(task_of(env_pool, batch=4), scripted(lambda _: next(replies)))
