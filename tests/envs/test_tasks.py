"""A server's own tasks are found, shown and all played, and its splits are kept."""

import json
from itertools import chain
from pathlib import Path
from typing import Literal

import pytest
from fastapi import FastAPI
from pydantic import BaseModel
from support.openenv_apps import Quiz, exam, quiz_app, serving
from support.playing import openings, play, pool_of, scripted, task_of, trained_and_held_out
from support.servers import seen
from support.shell import cockpit

from cockpit.config.env import Env
from cockpit.envs.opening import open_pool
from cockpit.errors import InputError
from cockpit.evaluation.evaluate import evaluate
from cockpit.runs.digests import digest

SAY = {"say": {"type": "string"}}


def played(env_pool, steps, **evaluation):
    task = task_of(env_pool, steps, generations=2, **evaluation)
    batches, held_out = trained_and_held_out(task, lambda _: "0")
    return set(openings(chain(*batches))), openings(held_out)


def asked(split, numbers):
    return {f"task: Say {split} {number}.\nquestion: " for number in numbers}


def test_the_task_api_gives_every_training_row_and_validation_is_held_out_and_test_left_alone():
    with serving(quiz_app(exam({"test": 5, "train": 12, "validation": 3}))) as url:
        with pool_of(url=url) as env_pool:
            trained, held_out = played(env_pool, 3)
        said = cockpit("env", "check", url).stdout
    assert trained == asked("train", range(12))
    assert sorted(held_out) == sorted(asked("validation", range(3)))
    assert "train (12 rows), validation (3 rows) for evaluation" in said
    assert "SOLUTION" not in said


def test_without_a_split_for_evaluation_some_rows_are_held_out():
    with serving(quiz_app(exam({"train": 20}))) as url, pool_of(url=url) as env_pool:
        trained, held_out = played(env_pool, 4)
        more = evaluate(scripted(lambda _: "0"), task_of(env_pool, 4, examples=2).held_out(10))
    assert (len(trained), len(held_out), trained | set(held_out)) == (16, 4, asked("train", range(20)))
    assert openings(more) == held_out[:2]


def test_a_test_split_is_trained_on_only_when_it_is_named():
    with serving(quiz_app(exam({"test": 10}))) as url:
        with pytest.raises(InputError, match=r'no split to train on.*env.tasks = \["test"\]'):
            pool_of(url=url).__enter__()
        with pool_of(url=url, tasks=["test"]) as env_pool:
            trained, held_out = played(env_pool, 2)
    assert (len(trained), len(held_out), trained & set(held_out)) == (8, 2, set())


def test_splits_named_by_difficulty_are_tasks_and_a_billion_rows_cost_nothing():
    with serving(quiz_app(exam({"easy": 10**9, "hard": 10**9}))) as url, pool_of(url=url) as env_pool:
        trained, held_out = played(env_pool, 1, examples=2)
    assert [
        sum(name in prompt for prompt in some) for name in env_pool.tasks for some in (trained, held_out)
    ] == [2] * 4


def test_a_task_api_that_resets_ignore_is_named():
    class Careless(exam({"train": 12, "test": 4})):
        reset = Quiz.reset

    with serving(quiz_app(Careless)) as url, pool_of(url=url) as env_pool:
        assert "evaluation is not held out" in task_of(env_pool).notes["tasks"]


def chosen_by(key, required=False):
    class Episode:
        def reset(self, body):
            if required and key not in body:
                return 422, {"detail": f"{key} is required"}
            return seen({"question": f"Solve {body.get(key, 'easy')}."})

        def step(self, body):
            return seen({}, 0, True) if "say" in body else (422, {"detail": "say something"})

    return Episode


@pytest.mark.parametrize(
    ("key", "required", "listed"),
    [
        ("task_id", False, [{"id": "easy", "description": "HINT"}, {"id": "hard"}]),
        ("task", True, {"tasks": ["easy", "hard"]}),
        ("task_name", False, {"tasks": [{"id": 1, "name": "easy"}, {"id": 2, "name": "hard"}]}),
        ("difficulty", False, {"easy": {"max_steps": 3}, "hard": {"max_steps": 5}}),
    ],
)
def test_tasks_listed_at_a_path_are_all_played(serve, key, required, listed):
    with pool_of(url=serve(chosen_by(key, required), SAY, {"/tasks": listed})) as env_pool:
        trained, held_out = played(env_pool, 1, examples=1)
    assert trained == set(held_out) == {"question: Solve easy.", "question: Solve hard."}


def test_listed_tasks_keep_their_splits(serve):
    listed = [{"id": name, "split": "test" if name == "c" else "train"} for name in "abc"]
    with pool_of(url=serve(chosen_by("task_id"), SAY, {"/tasks": listed})) as env_pool:
        assert played(env_pool, 1) == ({"question: Solve a.", "question: Solve b."}, ["question: Solve c."])


def test_listed_tasks_can_be_named_in_a_job(serve):
    url = serve(chosen_by("task_id"), SAY, {"/tasks": ["easy", "hard"]})
    with pool_of(url=url, curriculum=[{"tasks": ["hard"]}]) as env_pool:
        assert played(env_pool, 1)[0] == {"question: Solve hard."}
    with pytest.raises(InputError, match="Did you mean hard"):
        pool_of(url=url, tasks=["hart"]).__enter__()
    assert "Solve hard." in cockpit("env", "play", url, "--task", "hard", stdin="x\n").stdout


def test_a_list_that_no_argument_chooses_from_is_named(serve):
    with pool_of(url=serve(chosen_by("puzzle"), SAY, {"/tasks": ["easy", "hard"]})) as env_pool:
        assert "lists 2 tasks, but no argument" in task_of(env_pool).notes["tasks"]


def test_a_task_in_the_url_or_beside_the_action_is_sent_with_each_step_and_its_description_is_shown():
    app = FastAPI()

    class Answer(BaseModel):
        say: str

    class Body(BaseModel):
        task_id: str
        action: Answer

    app.get("/tasks")(lambda: [{"id": name, "description": f"Say {name}."} for name in "ab"])

    @app.post("/reset")
    def reset(task_id: Literal["a", "b"]):
        return seen({"status": "ready"})

    @app.post("/step")
    def step(body: Body, task_id: str):
        return seen({}, body.action.say == body.task_id == task_id, True)

    with serving(app) as url, pool_of(url=url) as env_pool:
        [episode] = play(env_pool, ["b"], task="b")
    assert (episode.turns[0].prompt, episode.reward) == ("task_description: Say b.\nstatus: ready", 1)


def test_a_run_keeps_its_tasks_when_the_servers_list_grows(serve):
    pages = {"/tasks": [f"t{number}" for number in range(15)]}
    url, record = serve(chosen_by("task_id"), SAY, pages), Path("environment.json")
    with pool_of(record, url=url) as env_pool:
        before = played(env_pool, 3)
    pages["/tasks"].insert(0, "new")
    with pool_of(record, url=url) as env_pool:
        assert played(env_pool, 3) == before
        assert "have changed" in task_of(env_pool).notes["tasks"]


def test_settings_stored_by_0_2_0_keep_their_one_task_and_their_held_out_seeds(serve):
    class Episode(chosen_by("task_id")):
        def reset(self, body):
            return seen(json.dumps(body))

    stored = Env(url=serve(Episode, SAY, {"/tasks": ["easy", "hard"]}), score="sum", max_turns=8)
    with open_pool(stored, Path("server.log")) as env_pool:
        task = task_of(env_pool)
        _, held_out = trained_and_held_out(task, lambda _: "x")
    seeds = [digest(task._job.seed, "default", number) % 2**30 * 2 + 1 for number in range(16)]
    assert openings(held_out) == [json.dumps({"seed": seed}) for seed in seeds]
    assert [episode.start for episode in held_out] == [f"{digest(text):x}" for text in openings(held_out)]
