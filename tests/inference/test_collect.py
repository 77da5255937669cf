import json
from pathlib import Path

import pytest
from support.inference import here
from support.openai_server import openai_server
from support.playing import pool_of, task_of, trained_and_held_out

from cockpit import api
from cockpit.errors import CockpitError, InputError
from cockpit.rollouts.demonstrations import sft_rows
from cockpit.rollouts.episode import Episode, Outcome, Turn

ECHO = """
class Environment:
    def reset(self, seed):
        self.seed, self.turns = seed, 0
        return f"seed {seed}"

    def step(self, action):
        self.turns += 1
        if action == "oops":
            return {"error": "no"}
        return {"observation": "again", "reward": float(action == "yes"), "done": self.turns == 3}
"""


def rows_in(name):
    return list(map(json.loads, Path(name).read_text().splitlines()))


def test_a_server_teaches_an_environment_on_starts_that_are_never_held_out(tiny):
    Path("env.py").write_text(ECHO)
    job = {"model": str(tiny), "algorithm": "grpo", "env": {"use": "./", "actions": "text", "system": "s"}}
    with openai_server(lambda request: "oops" if len(request["messages"]) == 4 else "yes") as server:
        found, _ = here(api.collect, job, "good.jsonl", teacher=server.url, examples=20)
    rows = rows_in("good.jsonl")
    assert (found["rows"], found["reward"]) == (20, pytest.approx(1.9))
    assert [(m["content"], m.get("weight")) for m in rows[0]["messages"][2::2]] == [
        ("yes", None),
        ("oops", 0),
        ("yes", None),
    ]
    with pool_of(use=str(Path.cwd()), actions="text") as env_pool:
        _, held_out = trained_and_held_out(task_of(env_pool), lambda _: "yes")
    parities = [
        {int(text.split()[-1]) % 2 for text in texts}
        for texts in (
            [row["messages"][1]["content"] for row in rows],
            [episode.subject for episode in held_out],
        )
    ]
    assert parities == [{0}, {1}]
    with pytest.raises(InputError, match="exists"):
        api.collect(job, "good.jsonl", teacher=server.url)
    with (
        openai_server(lambda _: "no", models=["other"]) as server,
        pytest.raises(CockpitError, match="none was good"),
    ):
        here(api.collect, job, "none.jsonl", teacher=server.url, examples=2)


def test_a_runs_rollouts_give_pairs_in_which_the_chosen_reply_earned_more(unbroken):
    found, _ = here(api.collect, "unbroken", "pairs.jsonl", pairs=True)
    earned = {
        e["turns"][0].get("answer", e["turns"][0]["completion"]): e["reward"]
        for e in unbroken.rollouts.read()
    }
    rows = rows_in("pairs.jsonl")
    assert len(rows) == found["rows"] > 5
    margins = [earned[row["chosen"][0]["content"]] - earned[row["rejected"][0]["content"]] for row in rows]
    assert min(margins) > 0
    assert {row["prompt"][0]["content"] for row in rows} == {"be brief"}


def test_calls_that_do_not_extend_one_another_are_rows_of_their_own():
    def turn(reply, *earlier):
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(earlier)]
        return Turn.written("", reply).asked(messages, {})

    turns = [turn("a", "1"), turn("b", "1", "a", "2"), turn("c", "1", "edited", "2"), turn("d", "3")]
    turns[-1].outcome = Outcome(None, 0, "refused")
    rows = [
        [(m["content"], m.get("weight")) for m in row["messages"]] for row in sft_rows(Episode(0, "", turns))
    ]
    assert rows == [
        [("1", None), ("a", None), ("2", None), ("b", None)],
        [("1", None), ("edited", 0), ("2", None), ("c", None)],
    ]
