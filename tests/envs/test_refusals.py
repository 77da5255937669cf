"""Finding a valid action with little to go on, and telling refusals, bad moves and outages apart."""

import random
from itertools import count
from pathlib import Path
from typing import Literal

import pytest
from fastapi import FastAPI
from pydantic import BaseModel
from support.openenv_apps import serving
from support.playing import DOWN, NONSENSE, UP, collected, play, pool_of, scripted, task_of
from support.servers import seen

from cockpit.errors import Paused
from cockpit.evaluation.evaluate import evaluate
from cockpit.evaluation.rivals import trivial_in_environment

MOVE, SAY = {"move": {"enum": ["up", "down"]}}, {"say": {"type": "string"}}


def stepping(step, start=lambda: {"at": 0}):
    class Episode:
        def reset(self, body):
            self.state = start()
            return seen(self.state)

        def step(self, body):
            return step(self.state, body)

    return Episode


def outcomes(episode):
    return [(turn.outcome.reward, turn.outcome.refusal is not None) for turn in episode.turns]


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_server_without_a_schema_is_learned_from_its_validation_errors(wrapped):
    app = FastAPI(openapi_url=None)

    class Move(BaseModel):
        move: Literal["up", "down"]
        far: int

    class Wrapped(BaseModel):
        action: Move

    app.post("/reset")(lambda: seen("Climb."))

    @app.post("/step")
    def step(body: Wrapped if wrapped else Move):
        return seen("On.", (body.action if wrapped else body).far)

    with serving(app) as url, pool_of(url=url) as env_pool:
        assert '"enum": ["up", "down"]' in env_pool.system
        assert '"far": {"type": "integer"}' in env_pool.system
        assert outcomes(play(env_pool, ['{"move": "up", "far": 2}', UP])[0]) == [(2, False), (-0.1, True)]


def test_a_server_that_only_ever_names_the_missing_field(serve):
    def step(state, body):
        if body.get("move") not in ("up", "down"):
            return 422, {"detail": [{"loc": ["body", "move"], "msg": "field required"}]}
        return seen(state, 1)

    with pool_of(url=serve(stepping(step))) as env_pool:
        assert outcomes(play(env_pool, [UP, "up", "left"])[0]) == [(1, False), (1, False), (-0.1, True)]


def test_a_server_that_takes_both_forms_and_answers_nonsense_with_200(serve):
    def step(state, body):
        match body.get("action", body):
            case {"operation": "list"}:
                return seen(state | {"message": "Two records."}, 0.05)
            case {"operation": other}:
                return seen(state | {"message": f"Unknown operation '{other}'. Available: get, list"}, -0.01)
        return seen(state | {"message": f"Invalid action format: {body}"}, -0.05)

    schema = {"operation": {"type": "string"}, "args": {"type": "object"}}
    with pool_of(url=serve(stepping(step), schema)) as env_pool:
        assert '"operation": "list"' in env_pool.findings.valid_reply
        [episode] = play(env_pool, ['{"operation": "list"}', *['{"operation": "fly"}'] * 2, "{}"])
    assert outcomes(episode) == [(0.05, False), *[(-0.1, True)] * 3]


@pytest.mark.parametrize(
    "form", [lambda body: body, lambda body: body.get("action", {})], ids=["bare", "wrapped"]
)
def test_a_server_that_gives_no_sign_of_its_form_is_sent_both(serve, form):
    url = serve(stepping(lambda state, body: seen(state, form(body).get("word") == "open")))
    with pool_of(url=url) as env_pool:
        assert play(env_pool, ['{"word": "open"}'])[0].reward == 1


@pytest.mark.parametrize(
    ("key", "schema", "listed", "sent"),
    [
        ("legal_actions", {"cell": {"type": "integer"}}, lambda n: n, lambda n: {"cell": n}),
        ("available_actions", None, lambda n: f"go {n}", lambda n: {"action": f"go {n}"}),
        ("legal_moves", None, lambda n: f"e{n}", lambda n: {"move": f"e{n}"}),
        ("valid_actions", None, lambda n: {"op": "go", "to": n}, lambda n: {"op": "go", "to": n}),
        ("available_actions", SAY, lambda n: {"name": f"a{n}", "help": "?"}, lambda n: {"say": f"a{n}"}),
    ],
)
def test_actions_that_only_the_observation_lists_are_used(serve, key, schema, listed, sent):
    numbers = count(100)

    def start():
        return {"at": (at := next(numbers) % 4 + 100), key: [listed(at), listed(at + 50)]}

    def step(state, body):
        is_legal = body in (sent(state["at"]), sent(state["at"] + 50))
        return seen(state, 1, True) if is_legal else (400, {"detail": "no"})

    with pool_of(url=serve(stepping(step, start), schema)) as env_pool:
        task = task_of(env_pool)
        after = evaluate(scripted(lambda _: ""), task.held_out())
        at_random = evaluate(trivial_in_environment(env_pool, 42, after)["random actions"], task.held_out())
    assert (env_pool.info.capacity, env_pool.findings.valid_reply is None) == (32, False)
    assert {episode.reward for episode in at_random} == {1}


@pytest.mark.parametrize("floor", [0.001, 0.05])
@pytest.mark.parametrize("place", ["observation", "info", "reply"])
def test_an_error_with_a_token_reward_is_a_refusal(serve, place, floor):
    def step(state, body):
        if body.get("move") in ("up", "down"):
            return seen(state, 0.5 if body["move"] == "up" else floor)
        error = {"error": "no such move"}
        return (
            seen(state, floor)
            | {"observation": {place: state | error}, "info": {place: error}, "reply": error}[place]
        )

    with pool_of(url=serve(stepping(step), MOVE)) as env_pool:
        assert outcomes(play(env_pool, [UP, DOWN, NONSENSE, NONSENSE])[0]) == [
            *[(0.5, False), (floor, False)],
            *[(-0.1, True)] * 2,
        ]


def test_an_error_that_is_the_task_is_no_refusal(serve):
    def step(state, body):
        return seen(state) if "say" in body else (422, {"detail": "say something"})

    with pool_of(url=serve(stepping(step, lambda: {"code": "x", "error": "NameError"}), SAY)) as env_pool:
        assert outcomes(play(env_pool, ["look", "look"])[0]) == [(0, False)] * 2


@pytest.mark.parametrize("schema", [MOVE, None])
@pytest.mark.parametrize("sign", ["at", "message"])
def test_a_real_move_that_costs_what_nonsense_does_is_no_refusal(serve, schema, sign):
    def step(state, body):
        if body.get("move") not in ("up", "down"):
            return seen(state | {"message": "That is no move."}, -1)
        reward = 1 if body["move"] == "up" else -1
        state |= {"at": state["at"] + reward} if sign == "at" else {"message": f"You go {body['move']}."}
        return seen(state, reward)

    url = serve(stepping(step), schema)
    with pool_of(url=url, example_action=None if schema else {"move": "up"}) as env_pool:
        [episode] = play(env_pool, [DOWN, NONSENSE, NONSENSE, UP, DOWN])
    assert outcomes(episode) == [(-1, False), (-1, True), (-1, True), (1, False), (-1, False)]


def test_a_tool_that_cannot_be_reached_is_an_outage_and_one_that_fails_is_not(serve):
    def step(state, body):
        kind = "transport_error" if Path("down").exists() else "execution_error"
        if body.get("move") == "up" and kind == "execution_error":
            return seen(state, 1)
        Path("down").unlink(missing_ok=True)
        return seen(
            {"result": None, "error": {"error_type": kind, "message": "failed"}}, 0.2 * (kind[0] == "t")
        )

    with pool_of(url=serve(stepping(step), MOVE)) as env_pool:
        Path("down").touch()
        assert outcomes(play(env_pool, [UP, DOWN])[0]) == [(1, False), (-0.1, True)]


@pytest.mark.parametrize("rows", [4, 10**9], ids=["few rows", "endless rows"])
def test_a_500_for_an_action_that_suits_other_rows_is_the_models_mistake(serve, rows):
    chance = random.Random(0)

    def step(state, body):
        if Path("broken").exists() or body.get("say") != ("even", "odd")[state["row"] % 2]:
            return (500, {"detail": "no such column"}) if "say" in body else (422, {"detail": "say it"})
        return seen(state, 1, True)

    url = serve(stepping(step, lambda: {"row": chance.randrange(rows)}), SAY)
    with pool_of(url=url, max_turns=1, patience=0, wrap_action=False) as env_pool:
        task = task_of(env_pool, batch=16)
        batch = collected(task, scripted(lambda _: "even"))
        assert batch.metrics["dropped_episodes"] == 0
        for episode in batch.episodes:
            assert episode.reward == (-0.1 if int(episode.turns[0].prompt.split()[-1]) % 2 else 1)
        Path("broken").touch()
        with pytest.raises(Paused, match="accepted before"):
            collected(task, scripted(lambda _: "even"), 2)
