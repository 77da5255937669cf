"""Every form of server, from its URL alone."""

import json
from itertools import product

import pytest
from openenv.core.env_server.mcp_types import CallToolAction
from support.openenv_apps import fastapi_app, openenv_app, serving
from support.playing import DOWN, NONSENSE, UP, applied_steps, play, pool_of
from support.shell import cockpit

from cockpit.errors import CockpitError, InputError

SCRIPT = [UP, "no action here", NONSENSE, f"I will go:\n```json\n{UP}\n```", DOWN, UP]
FORMS = list(
    product(
        ["global", "server", "client"],
        ["bare", "wrapped", "either"],
        ["400", "404", "422", "500", "penalty", "error"],
    )
)


def assert_played_as_scripted(episodes, refusal=-0.1):
    for episode in episodes:
        assert [turn.outcome.reward for turn in episode.turns] == [1, -0.1, refusal, 1, -1]
        assert [turn.outcome.refusal is not None for turn in episode.turns] == [
            False,
            True,
            True,
            False,
            False,
        ]
        heights = [int(turn.prompt.rpartition(" ")[2]) for turn in episode.turns]
        assert [height - heights[0] for height in heights] == [0, 1, 1, 1, 2]
        assert episode.reward == pytest.approx(0.9 + refusal)


@pytest.mark.parametrize(("state", "body", "invalid"), FORMS)
def test_hand_written_servers(serve, state, body, invalid):
    index = FORMS.index((state, body, invalid))
    reply, reward = ["wrapped", "bare"][index % 2], ["number", "object"][index // 2 % 2]
    batches = []
    with pool_of(url=serve(state=state, body=body, invalid=invalid, reply=reply, reward=reward)) as env_pool:
        episodes = play(env_pool, SCRIPT, episodes=4, batches=batches)
    assert_played_as_scripted(episodes, -0.25 if invalid == "penalty" else -0.1)
    assert max(batches) == (1 if state == "global" else 4)
    assert episodes[0].start == episodes[1].start != episodes[2].start
    assert episodes[0].rewards.get("climb") == (1 if reward == "object" else None)


@pytest.mark.parametrize("capacity", [1, 8])
def test_openenv_runs_up_to_its_capacity(capacity):
    batches = []
    with serving(openenv_app(capacity)) as url, pool_of(url=url) as env_pool:
        assert_played_as_scripted(play(env_pool, SCRIPT, episodes=10, batches=batches))
        assert '"enum": ["up", "down"]' in env_pool.system
    assert (max(batches), len(applied_steps())) == (capacity, 30)


def test_tripping_an_openenv_validator_is_the_models_fault_and_no_way_out():
    rude = '{"move": "up", "note": "rude"}'
    with serving(openenv_app(1)) as url, pool_of(url=url) as env_pool:
        [first], [later] = play(env_pool, [rude, UP, UP]), play(env_pool, [UP, rude, UP, UP])
    assert [turn.outcome.reward for turn in first.turns] == [-0.1, 1, 1]
    assert [turn.outcome.reward for turn in later.turns] == pytest.approx([1, -0.3])


def test_openenv_tools():
    def call(name, move):
        return json.dumps({"tool_name": name, "arguments": {"move": move}})

    with serving(openenv_app(2, CallToolAction)) as url, pool_of(url=url) as env_pool:
        assert "Take a step." in env_pool.system
        [episode] = play(
            env_pool, [call("climb", "up"), call("fly", "up"), call("climb", "left"), call("climb", "down")]
        )
    assert [turn.outcome.reward for turn in episode.turns] == [1, -0.1, -0.1, -1]
    assert "result: now at" in episode.turns[1].prompt


def test_openenv_is_never_played_over_its_stateless_http():
    with (
        serving(openenv_app(1), ws="none") as url,
        pytest.raises(CockpitError, match="Let WebSockets through"),
    ):
        pool_of(url=url).__enter__()


def test_a_fastapi_server_is_read_from_its_openapi_and_the_model_cannot_set_the_episode():
    with serving(fastapi_app()) as url, pool_of(url=url) as env_pool:
        episodes = play(env_pool, ['{"action": "up", "session_id": "0"}'] * 3, episodes=3)
        assert (env_pool.info.capacity, "session_id" in env_pool.system) == (32, False)
    assert [(e.reward, len(e.turns), e.turns[0].outcome.action) for e in episodes] == [
        (3, 3, {"action": "up"})
    ] * 3


@pytest.mark.parametrize("state", ["ignored", "echoed"])
def test_a_server_that_ignores_ids_gets_one_episode_at_a_time(serve, state):
    with pool_of(url=serve(state=state)) as env_pool:
        assert_played_as_scripted(play(env_pool, SCRIPT, episodes=3))


def test_what_cannot_be_detected_names_the_key_to_set(serve):
    url = serve(schema="no", body="wrapped")
    with pytest.raises(InputError, match=r"env\.wrap_action"):
        pool_of(url=url).__enter__()
    with pool_of(url=url, wrap_action=True) as env_pool:
        assert_played_as_scripted(play(env_pool, SCRIPT))


def test_the_check_shows_form_starts_prompt_and_earnings_and_hides_the_token(serve, monkeypatch):
    url = serve(state="server", starts="random", token="hunter2hunter2")
    headers = 'headers.Authorization="Bearer $GAME_TOKEN"'
    assert "env.headers" in cockpit("env", "check", url, status=1).stderr
    assert "GAME_TOKEN" in cockpit("env", "check", url, headers, status=2).stderr
    monkeypatch.setenv("GAME_TOKEN", "hunter2hunter2")
    said = cockpit("env", "check", url, headers).stdout
    for expected in (
        "ids from the server",
        "32 episodes",
        "luck of the start",
        "earns -0.1, refused",
        "height: ",
    ):
        assert expected in said
    assert "Bearer ***" in said
    assert "hunter2" not in said


def test_a_person_plays_an_episode(serve):
    said = cockpit("env", "play", serve(), stdin=f"{UP}\nhm\n{UP}\n{UP}\n").stdout
    assert "reward -0.1, refused" in said
    assert said.endswith("Score: 2.9\n")


def test_a_global_server_is_not_checked_while_a_run_uses_it(serve):
    with pool_of(url=(url := serve())):
        assert "to itself" in cockpit("env", "check", url, status=1).stderr
