"""The built-in environments can be won, and cannot be gamed."""

import json
import re
from statistics import fmean

import pytest
from support.playing import play, play_starts, pool_of

from cockpit.envs.pool import Start
from cockpit.home import SHIPPED
from cockpit.usercode.functions import load_function


def scores(env_pool, task, policy, episodes):
    starts = [Start(seed, task, seed) for seed in range(episodes)]
    played = play_starts(env_pool, starts, env_pool.env.max_turns, lambda games: map(policy, games))
    return [episode.reward for episode in played]


def clerk(game):
    return load_function(SHIPPED / "envs/workflow/teacher.py", "teach")(game.view)


def test_every_workflow_can_be_finished_from_its_prompt_and_repeating_does_not_pay():
    with pool_of(use="workflow") as env_pool:
        for task in env_pool.env.task_arguments:
            assert scores(env_pool, task, clerk, 6) == pytest.approx([1] * 6)
            for verb in env_pool.env.action_schema["examples"]:
                repeating = scores(env_pool, task, lambda _, verb=verb: verb, 4)
                assert max(repeating) < 0.2
        [once], [again] = (
            play(env_pool, replies, task="refund-medium") for replies in (["close"], ["close"] * 4)
        )
    assert again.reward < once.reward < 0


def engineer(game):
    return json.dumps(load_function(SHIPPED / "envs/datafix/teacher.py", "teach")(game.seen.observation))


@pytest.mark.parametrize("task", ["easy", "medium", "hard"])
def test_in_datafix_repairs_pay_and_stalling_or_cycling_does_not(task):
    query, apply, rollback = (
        '{"action":"query","topic":"missing"}',
        '{"action":"apply","id":"r1"}',
        '{"action":"rollback"}',
    )
    with pool_of(use="datafix", tasks=[task]) as env_pool:
        assert env_pool.findings.repeats == {task: True}
        assert fmean(scores(env_pool, task, engineer, 8)) > 0.05
        for replies in ([query] * 12, [query, *[apply, rollback] * 3], [rollback] * 12):
            assert all(episode.reward < 0 for episode in play(env_pool, replies, 2, task))


def test_a_generator_of_reasoning_gym_is_one_line_and_scores_its_own_answers():
    def solver(game):
        terms = re.findall(r"[-+]?\d+", game.view.replace(" ", ""))
        return f"Let me see. <answer>{sum(map(int, terms))}</answer>"

    with pool_of(use="reasoning-gym:chain_sum") as env_pool:
        assert scores(env_pool, "chain_sum", solver, 4) == [1] * 4
        assert scores(env_pool, "chain_sum", lambda _: "no idea", 4) == [0] * 4
        assert scores(env_pool, "chain_sum", lambda game: solver(game).replace("answer>", " "), 4) == [1] * 4
        assert scores(env_pool, "chain_sum", lambda game: solver(game).replace("</", " or 7</"), 4) == [0] * 4
    with pool_of(use="reasoning-gym", tasks={"chain_sum": {"max_terms": 2, "max_digits": 1}}) as env_pool:
        assert re.search(r": \d [-+] \d =$", env_pool.findings.first.observation)


def test_a_game_of_textarena_is_one_line_and_can_be_won():
    def halving(game):
        low, high = 1, 20
        for turn, hint in zip(game.turns, re.findall(r"number is (higher|lower)", game.view), strict=True):
            guess = int(turn.completion.strip("[]"))
            low, high = (guess + 1, high) if hint == "higher" else (low, guess - 1)
        return f"[{(low + high) // 2}]"

    with pool_of(use="textarena:GuessTheNumber-v0", concurrency=2) as env_pool:
        assert scores(env_pool, "GuessTheNumber-v0", halving, 4) == [1] * 4
