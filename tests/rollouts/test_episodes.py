import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.playing import DOWN, NONSENSE, UP, play, pool_of
from support.servers import Game

from cockpit.config.env import Env, Stage
from cockpit.config.profiles import resolve_env
from cockpit.envs.actions import Unparsable, find_object
from cockpit.envs.prompting import fitted
from cockpit.errors import CockpitError, InputError
from cockpit.rollouts.environment_task import Curriculum
from cockpit.rollouts.episode import Turn
from cockpit.rollouts.live_episode import LiveEpisode, Start

VALUES = st.recursive(
    st.none() | st.integers() | st.text(), lambda v: st.dictionaries(st.text(), v), max_leaves=5
)


@given(st.dictionaries(st.text(), VALUES), st.text(st.characters(exclude_characters="{")), st.text())
def test_an_action_is_found_in_any_prose(action, before, after):
    assert find_object(before + json.dumps(action) + after) == action


@given(st.text(st.sampled_from('{}[]":,1a \\')))
def test_any_reply_gives_an_object_or_is_unparsable(reply):
    with suppress(Unparsable):
        assert isinstance(find_object(reply), dict)


@pytest.mark.parametrize(
    "reply",
    ["42", "[1]", '"up"', '{"a": NaN}', '{"a": 1e999}', '{"op": "x", "args": {"id": 1}', '{"a":' * 5000],
    ids=range(7),
)
def test_these_are_no_actions(reply):
    with pytest.raises(Unparsable):
        find_object(reply)


@pytest.mark.parametrize("invalid", ["422", "penalty"])
@pytest.mark.parametrize(
    ("score", "expected"), [("sum", 1), ("mean", 1 / 5), ("last", 1), ("gain", 1), ("field", None)]
)
def test_penalties_are_added_under_every_way_of_scoring(serve, invalid, score, expected):
    with pool_of(url=serve(invalid=invalid), score=score, score_field="height") as env_pool:
        [episode] = play(env_pool, [UP, "?", DOWN, NONSENSE, UP])
    start = int(episode.turns[0].prompt.split()[-1])
    penalties = -0.35 if invalid == "penalty" else -0.2
    assert episode.reward == pytest.approx((start + 1 if expected is None else expected) + penalties)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"score": "gain", "score_field": "hight"}, "Did you mean height?"),
        ({"fields": ["hight"]}, "Did you mean height?"),
        ({"template": "{{ hight }}"}, "The observation's fields: height"),
        ({"template": "{{ height.__class__.__mro__ }}"}, "unsafe"),
    ],
)
def test_a_misspelt_field_is_an_error(serve, settings, message):
    with pytest.raises(CockpitError, match=message), pool_of(url=serve(), **settings) as env_pool:
        play(env_pool, [UP])


@pytest.mark.parametrize(("context", "roles"), [("fresh", "su"), ("transcript", "suauau")])
def test_context(serve, context, roles):
    with pool_of(url=serve(), context=context, template="at {{ height }}") as env_pool:
        game = LiveEpisode(env_pool, env_pool.sessions[0], Start(0, "default", 1), 5)
        for reply in ("hm", UP):
            game.take(Turn.written("", reply))
    assert "".join(message["role"][0] for message in game.messages()) == roles
    assert game.messages()[-1]["content"] == f"at {Game(1).height + 1}"


def in_python(step, reset="'go'"):
    Path("env.py").write_text(
        f"class Environment:\n  def reset(self): return {reset}\n  def step(self, action): return {step}"
    )


def test_where_steps_have_a_price_nonsense_costs_more():
    in_python("{'observation': 'on', 'reward': -1}")
    with pool_of(use=".") as env_pool:
        [walking], [babbling] = play(env_pool, [UP] * 3), play(env_pool, ["blah"] * 3)
    assert babbling.reward < walking.reward == -3


def test_a_steps_price_is_not_taken_for_a_refusal():
    in_python("{'observation': {'at': 2}, 'reward': -0.01}", reset="{'at': 0}")
    with pool_of(use=".", score="gain", score_field="at") as env_pool:
        assert play(env_pool, [UP] * 3)[0].reward == 2


def test_an_observation_may_speak_of_errors_and_truncation():
    in_python("{'observation': {'error': '2 tests failed', 'truncated': True}, 'reward': 0.8, 'done': False}")
    with pool_of(use=".") as env_pool:
        assert play(env_pool, [UP] * 2)[0].reward == 1.6


@given(st.lists(st.integers(1, 900), min_size=1, max_size=9), st.integers(260, 1200))
def test_trimming_keeps_the_instructions_and_both_ends_of_the_observation(lengths, room):
    turns = [
        {"role": "user" if n % 2 == 0 else "assistant", "content": f"<{'x' * size}>"}
        for n, size in enumerate(lengths[: (len(lengths) - 1) // 2 * 2 + 1])
    ]
    messages = [{"role": "system", "content": "s" * 100}, *turns]

    def overflow(some):
        return sum(len(message["content"]) for message in some) - room

    kept = fitted(messages, overflow)
    assert overflow(kept) <= 0
    assert kept[0] == messages[0]
    assert (kept[-1]["role"], kept[-1]["content"][0], kept[-1]["content"][-1]) == ("user", "<", ">")
    assert kept == messages or overflow(messages) > 0


def stages_taken(stages, rewards):
    curriculum, taken = (
        Curriculum([Stage(tasks=[name], **limits) for name, limits in stages], len(rewards)),
        "",
    )
    for step, reward in enumerate(rewards, 1):
        taken += curriculum.tasks[0]
        curriculum.record(step, curriculum.index, reward)
    return taken


def test_curricula():
    assert stages_taken([("a", {}), ("b", {}), ("c", {})], [0] * 9) == "aaabbbccc"
    assert stages_taken([("a", {"steps": 2}), ("b", {})], [0] * 5) == "aabbb"
    assert stages_taken([("a", {"reward": 0.8}), ("b", {})], [1, 0, 0, 1, 1, 1, 1, 1, 0]) == "aaaaaaabb"


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("action['missing']", "step raised KeyError at env.py, line 4"),
        ("'x', 1, True", "must return a dict"),
        ("{'reward': float('nan')}", "gave the reward nan"),
    ],
)
def test_a_bug_in_a_python_environment_is_never_scored(step, message):
    Path("env.py").write_text(
        f"class Environment:\n  def reset(self): return 'go'\n  def step(self, action):\n    return {step}"
    )
    with pytest.raises(CockpitError, match=message), pool_of(use=".") as env_pool:
        play(env_pool, [UP])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"use": "workflo"}, "Did you mean workflow?"),
        ({"use": "datafix", "tasks": ["eazy"]}, "Did you mean easy?"),
        ({"use": "datacentric"}, "Set env.url"),
        ({"url": "http://env.example", "command": "serve"}, "must be on this machine"),
    ],
)
def test_settings_that_cannot_work(settings, message):
    with pytest.raises(InputError, match=message):
        resolve_env(Env(**settings))
