"""Comparing runs, folders and URLs on the same examples."""

import csv
import json
from itertools import count
from pathlib import Path

import pytest
from support import tickets
from support.inference import command_here, here
from support.openai_server import openai_server
from support.shell import cockpit

from cockpit import api
from cockpit.endpoints.client import Endpoint
from cockpit.errors import CockpitError, InputError
from cockpit.files import read_json
from cockpit.generation.chat_model import ChatModel


@pytest.fixture
def sums():
    Path("sums.jsonl").write_text(
        "\n".join(json.dumps({"question": f"{n}+1", "answer": n + 1}) for n in range(40))
    )
    return "sums.jsonl"


def adding(request):
    return str(int(request["messages"][-1]["content"].partition("+")[0]) + 1)


def test_a_run_its_start_and_its_base_score_as_the_run_said_and_load_only_once(classifier, tiny, monkeypatch):
    models, result = [str(tiny), "triage", "triage@0"], read_json(classifier.result_file)
    items, _ = here(api.evaluate, models, length=16)
    assert [(item["model"], item["examples"]) for item in items] == [(model, 60) for model in models]
    assert [item["mean"] for item in items] == [result["before"], result["after"], result["before"]]
    assert [item["against_leader"]["standing"] for item in items] == ["behind", "best", "behind"]
    assert (items[1]["interval"], items[1]["answers"]) == (result["after_interval"], result["answers"])

    monkeypatch.setattr(ChatModel, "__init__", lambda *_: pytest.fail("a model was loaded"))
    items, _ = here(api.evaluate, models, ["rewards.pattern=^ship$"], rewards=["regex"], length=16)
    assert items[1]["mean"] == result["answers"]["classes"]["ship"]["given"] / 60


def test_a_file_is_read_with_the_columns_of_training_and_rows_that_were_trained_on_are_named(classifier):
    rows = tickets.rows(30, first=300) + tickets.rows(300)[:10]
    [item], notes = here(api.evaluate, "triage", data=tickets.write_csv("new.csv", rows), to="answers.csv")
    assert item["mean"] == sum(row["Queue"] != "rare" for row in rows) / 40
    held_out = {record["subject"] for record in read_json(classifier.evaluation_file("after"))}
    trained = sum(f"{row['Subject']} {row['Message']}" not in held_out for row in rows[30:])
    assert notes == [f"triage was trained on {trained} of these 40, which flatters it."]
    with Path("answers.csv").open() as file:
        assert [row["expected"] for row in csv.DictReader(file)] == [row["Queue"] for row in rows]


def test_failures_are_retried_and_a_tie_is_a_tie_and_a_key_goes_only_to_its_url(sums, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-to-be-sent")
    monkeypatch.setenv("MINE", "secret-key")
    failures = [429, 503, b"<html>", b'{"choices": []}']
    with (
        openai_server(lambda request: failures.pop() if failures else adding(request)) as flaky,
        openai_server(lambda request: "0" if adding(request) == "7" else adding(request)) as sloppy,
    ):
        arguments = ["eval", flaky.url, sloppy.url, "--data", sums, "--key-env", f"{sloppy.url}=MINE"]
        items = json.loads(cockpit(*arguments, "--reward", "exact_match", "--json").stdout)
        assert [(item["mean"], item["examples"]) for item in items] == [(1, 40), (39 / 40, 40)]
        assert (flaky.keys, sloppy.keys) == ({None}, {"Bearer secret-key"})
        table = cockpit(*arguments, "--reuse").stdout
    assert (len(flaky.requests), len(sloppy.requests)) == (44, 40)
    assert "A tie" in table
    assert "-0.03 (" in table


def test_an_outage_scores_nothing_and_the_evaluation_then_goes_on(sums, monkeypatch):
    monkeypatch.setenv("MINE", "secret-key")
    served, is_down = count(), True
    with openai_server(lambda request: 500 if is_down and next(served) >= 25 else adding(request)) as server:
        with pytest.raises(CockpitError, match=r"kept failing for 0.2 s: answered 500: no, Bearer \*\*\*"):
            here(api.evaluate, server.url, data=sums, patience=0.2, keys={server.url: "MINE"})
        is_down = False
        [item], notes = here(api.evaluate, server.url, data=sums)
    assert (item["mean"], item["examples"]) == (1, 40)
    assert notes[0].startswith("Reused 25 answers")


def test_a_server_with_several_models_needs_a_name_and_a_prompt_that_it_refuses_counts(sums):
    with openai_server(
        lambda request: 400 if adding(request) == "3" else adding(request), ("a", "b")
    ) as server:
        with pytest.raises(InputError, match="several models"):
            here(api.evaluate, server.url, data=sums)
        items, notes = here(api.evaluate, [f"{server.url}#a", f"{server.url}#b"], data=sums)
    assert [(item["mean"], item["examples"]) for item in items] == [(39 / 40, 40)] * 2
    assert ({request["model"] for request in server.requests}, len(notes)) == ({"a", "b"}, 2)


def test_pass_at_k_counts_examples_that_any_sample_solves(sums):
    def sometimes(request):
        return adding(request) if int(adding(request)) <= 20 and request["seed"] % 2 else "0"

    with openai_server(sometimes) as server:
        [item], _ = here(api.evaluate, server.url, data=sums, samples=3)
    solved = [adding(request) for request in server.requests if sometimes(request) != "0"]
    assert (len(server.requests), {request["temperature"] for request in server.requests}) == (120, {0.7})
    assert (item["mean"], item["pass_at_k"]) == pytest.approx((len(solved) / 120, len(set(solved)) / 40))


def test_models_play_the_same_episodes_of_an_environment():
    Path("env.py").write_text(
        "class Environment:\n"
        "    def reset(self, seed):\n"
        "        self.number = seed % 1000\n"
        "        return f'{self.number}+1'\n"
        "    def step(self, action):\n"
        "        return {'reward': float(action == str(self.number + 1)), 'done': True}\n"
    )
    with openai_server(adding) as right, openai_server(lambda _: "no") as wrong:
        env = {"use": "./", "actions": "text"}
        items, _ = here(api.evaluate, [wrong.url, right.url], env=env, examples=12)
    assert [(item["mean"], item["against_leader"]["standing"]) for item in items] == [
        (0, "behind"),
        (1, "best"),
    ]
    assert sorted(map(adding, right.requests)) == sorted(map(adding, wrong.requests))


def test_lm_eval_scores_a_run_and_its_start_on_a_local_task(classifier, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", Path("datasets").absolute())
    rows = [row for row in tickets.rows(24, first=300) if row["Queue"] != "rare"]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = {
        "task": "tickets",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "rows.jsonl"}},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "{{Subject}} {{Message}}",
        "doc_to_target": "Queue",
        "generation_kwargs": {"until": ["?"], "max_gen_toks": 6},
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    }
    Path("task.yaml").write_text(json.dumps(task))
    items, _ = here(api.evaluate, "triage", tasks=["task.yaml"], system="sort it")
    assert [(item["task"], item["model"], item["mean"], item["examples"]) for item in items] == [
        ("tickets", "triage@0", 0, len(rows)),
        ("tickets", "triage", 1, len(rows)),
    ]


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ("http://me:secret@127.0.0.1:1/v1", {"data": "sums.jsonl"}, "has a password"),
        ("org/model", {}, "no examples"),
        ("org/model", {"data": "sums.jsonl", "rewards": ["exact"]}, "Did you mean exact_match"),
        ("org/model", {"data": "sums.jsonl", "to": "sums.jsonl"}, "exists"),
        ("org/model", {"data": "sums.jsonl", "rewards": [{"use": "math", "column": "gold"}]}, "column gold"),
        ("org/model", {"data": "missing.csv"}, "no file"),
        ("org/model", {"data": "empty.csv", "rewards": ["length"]}, "empty.csv holds no rows"),
        ("org/model", {"data": "odd.csv"}, "line 2: it has no prompt. Its columns are Ticket"),
    ],
)
def test_bad_requests_are_refused_before_any_model_is_asked(sums, models, options, message):
    Path("empty.csv").write_text("prompt\n")
    Path("odd.csv").write_text("Ticket\nlate\n")
    with pytest.raises(InputError, match=message):
        here(api.evaluate, models, **options)


def test_a_few_rows_are_scored_as_the_runs_labels_and_a_rival_gets_its_instructions(classifier):
    rows = list({row["Queue"]: row for row in tickets.rows(30, first=300)}.values())
    queues = {f"{row['Subject']} {row['Message']}": row["Queue"] for row in rows}
    with openai_server(lambda request: queues[request["messages"][-1]["content"]].upper() + ".") as server:
        [_, rival], _ = here(api.evaluate, ["triage", server.url], data=tickets.write_csv("few.csv", rows))
    assert (rival["mean"], {request["messages"][0]["content"] for request in server.requests}) == (
        1,
        {"sort it"},
    )


def test_a_named_reward_replaces_an_agents_own_and_a_refusal_that_it_hides_is_a_failure(sums):
    Path("agent.py").write_text(
        "import httpx\n"
        "def run(row, base_url, api_key):\n"
        "    body = {'messages': [{'role': 'user', 'content': row['question']}]}\n"
        "    for _ in range(2):\n"
        "        key = {'Authorization': f'Bearer {api_key}'}\n"
        "        httpx.post(f'{base_url}/chat/completions', json=body, headers=key)\n"
        "        body['messages'] *= 2\n"
        "    return 5\n"
    )

    def reply(request):
        return 400 if adding(request) == "3" and request["messages"][1:] else adding(request)

    with openai_server(reply) as server:
        [item], _ = here(api.evaluate, server.url, data=sums, agent="agent.py:run", rewards=["exact_match"])
    assert (item["mean"], item["examples"]) == (39 / 40, 40)


@pytest.mark.parametrize(("header", "value"), [("retry-after-ms", "1500"), ("Retry-After", "1.5")])
def test_a_server_is_asked_again_when_it_says(header, value):
    waits, replies = [], [adding, lambda _: (429, {header: value})]
    with openai_server(lambda request: replies.pop()(request)) as server:
        endpoint = Endpoint(server.url, None, None, 60, lambda seconds, _: waits.append(seconds))
        assert endpoint.chat([{"role": "user", "content": "1+1"}], {}, lambda reply: reply.content, 8) == "2"
    assert waits == [1.5]


def test_predict_answers_a_text_model_from_the_text_beside_an_image_column(tiny):
    Path("rows.csv").write_text("Text,image\nhi,a.png\n")
    found, notes = here(api.predict, str(tiny), "rows.csv", "out.csv", ["columns.prompt=Text"], length=2)
    assert found["answered"] == 1 and "not shown the column image" in notes[0]
    assert Path("out.csv").read_text().startswith("Text,image,answer\nhi,a.png,")


def test_eval_of_a_run_alone_scores_it_again_also_with_json(classifier):
    earlier = read_json(classifier.result_file)
    classifier.evaluation_file("after").unlink()
    printed = command_here("eval", "triage", "--json")
    shown = json.loads(
        printed[printed.index("{\n") :]
    )  # The trainer in this process has printed its log first.
    assert shown["eval"] == read_json(classifier.result_file) and shown["eval"]["after"] == earlier["after"]
    assert len(read_json(classifier.evaluation_file("after"))) == earlier["examples"]
