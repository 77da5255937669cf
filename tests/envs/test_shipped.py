"""The two built-in environments can be won, and cannot be gamed."""

import json
import re
from statistics import fmean

import pytest
from support.playing import play, pool_of

from cockpit.envs.pool import Start
from cockpit.rollouts.collector import Actor, RolloutCollector
from cockpit.rollouts.episode import Turn

PLANS = {
    "Refund": ("open", "approve", "refund", "close"),
    "Staff": ("verify", "hire", "invite", "close"),
    "Handle": ("open", "report", "escalate", "assign"),
}


def scores(env_pool, task, policy, episodes):
    starts = [Start(seed, task, seed) for seed in range(episodes)]

    def actor(games):
        return [Turn.written(game.view, policy(game)) for game in games]

    return [
        episode.reward
        for episode in RolloutCollector(env_pool, None).play(
            starts, Actor.scripted(actor), env_pool.env.max_turns
        )
    ]


def clerk(game):
    """Works from the prompt alone, as a model must."""
    view = game.view
    if "Goal" not in view:
        return re.search(r"Next step: (\w+)", view)[1]
    customer, rule = re.search(r"customer (C\d+)", view)[1], re.search(r"Rule: (.*)", view)[1]
    case = dict(pair.split("=") for pair in re.search(f"customer={customer} .*", view)[0].split())
    limit = re.search(r"above (\d+)", rule)
    needed = {
        "approve": limit and int(case["amount"]) > int(limit[1]),
        "verify": case["team"] in rule,
        "escalate": case["priority"] in rule,
    }
    plan = [verb for verb in PLANS[view.split()[1]] if needed.get(verb, True)]
    usage = re.search(rf"\b{plan[len(game.turns)]} [A-Z]+( \w+=[A-Z]+)?", view)[0]
    return re.sub("[A-Z]+", lambda slot: case[slot[0].lower()], usage)


def test_every_workflow_can_be_finished_from_its_prompt_and_repeating_does_not_pay():
    with pool_of(use="workflow") as env_pool:
        for task in env_pool.env.task_arguments:
            assert scores(env_pool, task, clerk, 12) == pytest.approx([1] * 12)
            for verb in env_pool.env.action_schema["examples"]:
                repeating = scores(env_pool, task, lambda _, verb=verb: verb, 12)
                assert max(repeating) < 0.2
        [once], [again] = (
            play(env_pool, replies, task="refund-medium") for replies in (["close"], ["close"] * 4)
        )
    assert again.reward < once.reward < 0


def engineer(game):
    seen = dict(line.split(": ", 1) for line in game.view.splitlines())
    counts, offers = json.loads(seen["rows_per_class"]), json.loads(seen["recommendations"])
    for topic, word, is_damaged in [
        ("outliers", "extreme", float(seen["extreme_share"]) > 0.03),
        ("missing", "median", float(seen["missing_share"]) > 0),
        ("balance", "repeat", min(counts) < 4),
        ("labels", "relabel", float(seen["odd_label_share"]) > 0.2),
    ]:
        if is_damaged and word not in seen["applied"]:
            offer = next((key for key, fix in offers.items() if word in fix), None)
            return json.dumps(
                {"action": "apply", "id": offer} if offer else {"action": "query", "topic": topic}
            )
    return '{"action": "finish"}'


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
