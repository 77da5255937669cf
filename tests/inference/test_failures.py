"""In an evaluation no failure raises a score, no outage is scored, and no old answer passes for a new one."""

import json
import os
import stat
import subprocess
from pathlib import Path

import psutil
import pytest
from support.inference import here
from support.openai_server import openai_server
from support.shell import cockpit, command, wait_for

from cockpit import api
from cockpit.errors import CockpitError, Paused
from cockpit.logs import MOST_BYTES

AGENT = """
import json, os, pathlib, sqlite3, subprocess, sys
import httpx

def ask(row, base_url, api_key):
    body = {"messages": [{"role": "user", "content": str(row["n"])}]}
    key = {"Authorization": f"Bearer {api_key}"}
    reply = httpx.post(f"{base_url}/chat/completions", json=body, headers=key)
    return reply.json()["choices"][0]["message"]["content"]

def parsing(row, base_url, api_key):
    return json.loads(ask(row, base_url, api_key))

def searching(row, base_url, api_key):
    reply = ask(row, base_url, api_key)
    httpx.post(os.environ["SEARCH"] + "/chat/completions", json={}).raise_for_status()
    return float(reply)

def querying(row, base_url, api_key):
    endless = "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM c) SELECT count(*) FROM c"
    reply = ask(row, base_url, api_key)
    return sqlite3.connect(":memory:").execute(endless if row["n"] == 1 else f"SELECT {reply}").fetchone()[0]

def messy(row, base_url, api_key):
    if row["n"] == 0:
        print("my key is", os.environ["MY_API_KEY"])
        for _ in range(60):
            print("x" * 2**20)
        detached = subprocess.check_output("setsid sleep 600 >/dev/null 2>&1 & echo $!", shell=True)
        pathlib.Path("detached").write_bytes(detached)
    ask(row, base_url, api_key)
    if row["n"] == 1:
        raise PermissionError(os.environ["MY_API_KEY"])
    return 1
"""


def rows(count):
    Path("agent.py").write_text(AGENT)
    Path("rows.jsonl").write_text(
        "\n".join(json.dumps({"n": n, "prompt": str(n), "answer": "1"}) for n in range(count))
    )
    return "rows.jsonl"


def answering(right, otherwise):
    return openai_server(
        lambda request: "1" if int(request["messages"][-1]["content"]) < right else otherwise
    )


def scores(*arguments, **options):
    return [(item["mean"], item["errors"]) for item in here(api.evaluate, *arguments, **options)[0]]


def test_a_reply_that_crashes_the_agent_scores_as_the_worst_and_takes_no_row_from_another_model():
    options = {"data": rows(10), "agent": "agent.py:parsing"}
    with answering(8, "0") as good, answering(2, "not JSON") as bad, answering(8, "-3") as costly:
        items, [note] = here(api.evaluate, [good.url, bad.url], ["rl.concurrency=2"], **options)
        assert [(item["mean"], item["errors"], item["examples"]) for item in items] == [
            (0.8, 0, 10),
            (0.2, 8, 10),
        ]
        assert "8 of 10 ended in an error. The agent raised JSONDecodeError" in note
        assert scores([costly.url, bad.url], ["rl.concurrency=2"], **options) == [(0.2, 0), (-2.2, 8)]


def test_a_refused_prompt_and_a_reply_that_no_reward_scores_are_failures_too():
    Path("reward.py").write_text(
        "def number(completion): return float(completion) if completion.isdigit() else None"
    )
    with answering(8, "0") as good, answering(2, 400) as refusing, answering(2, "words") as wordy:
        models = [good.url, refusing.url, wordy.url]
        assert scores(models, data=rows(10), rewards=["reward.py:number"]) == [(0.8, 0), (0.2, 8), (0.2, 8)]


def test_an_outage_of_another_service_is_played_again_and_never_scored(monkeypatch):
    failures, options = [429, 503, 500], {"data": rows(4), "agent": "agent.py:searching"}
    with answering(4, "0") as model:
        with openai_server(lambda _: failures.pop() if failures else "found") as search:
            monkeypatch.setenv("SEARCH", search.url)
            assert scores(model.url, **options) == [(1, 0)]
        with pytest.raises(Paused, match="stayed down: The agent raised ConnectError"):
            scores(model.url, ["rl.patience=0"], **options)


def test_an_agent_that_hangs_in_native_code_is_killed_named_and_scored_as_a_failure():
    with answering(4, "0") as model:
        limits = ["rl.timeout=2", "rl.concurrency=1"]
        [item], [note] = here(api.evaluate, model.url, limits, data=rows(4), agent="agent.py:querying")
    assert (item["mean"], item["errors"]) == (0.75, 1)
    assert (
        "The agent agent.py:querying took longer than rl.timeout (2 s). It was at agent.py, line 22." in note
    )


def test_the_log_is_masked_bounded_and_private_and_no_process_is_left(home, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "sk-do-not-show")
    home.mkdir(mode=0o755)
    with answering(4, "0") as model:
        told = cockpit("eval", model.url, "--data", rows(3), "--agent", "agent.py:messy").stderr
    log = (home / "eval.log").read_text()
    assert "PermissionError at agent.py" in told and "sk-do-not-show" not in told + log
    assert "my key is ***" in log and "PermissionError: ***" in log and len(log) <= MOST_BYTES
    assert [stat.S_IMODE(path.stat().st_mode) for path in (home, home / "eval.log")] == [0o700, 0o600]
    assert not psutil.pid_exists(int(Path("detached").read_text()))


def test_a_terminated_collect_leaves_no_rows_in_the_temporary_folder(tiny, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    Path("teacher.py").write_text("import time\ndef teach(messages): time.sleep(600)")
    task = f'data = [{{source = "{rows(9)}"}}]\nrewards = [{{use = "length"}}]'
    Path("job.toml").write_text(f'model = "{tiny}"\nalgorithm = "grpo"\n{task}')
    arguments = command("collect", "job.toml", "--teacher", "teacher.py:teach", "--to", "good.jsonl")
    with subprocess.Popen(arguments, env=os.environ | {"TMPDIR": str(scratch)}) as process:
        wait_for(lambda: list(scratch.glob("**/data/rows.jsonl")))
        process.terminate()
    wait_for(lambda: not list(scratch.glob("cockpit-*")), 20)


def test_a_servers_earlier_answers_are_used_only_when_asked_for():
    weights, data = ["1"], rows(4)
    with openai_server(lambda _: weights[0]) as model:
        assert scores(model.url, data=data, rewards=["exact_match"]) == [(1, 0)]
        weights[0] = "2"
        assert scores(model.url, data=data, rewards=["exact_match"], reuse=True) == [(1, 0)]
        assert scores(model.url, data=data, rewards=["exact_match"]) == [(0, 0)]


def test_a_judge_is_asked_again_unless_reuse_is_asked_for():
    grade = ["10"]
    with answering(4, "0") as model, openai_server(lambda _: f"Score: {grade[0]}") as judge:
        options = {
            "data": rows(4),
            "rewards": [{"use": "judge", "url": judge.url, "rubric": "Right?", "mode": "single"}],
        }
        assert scores(model.url, **options) == [(1, 0)]
        grade[0] = "4/5"
        assert scores(model.url, reuse=True, **options) == [(1, 0)]
        assert scores(model.url, **options) == [(0.8, 0)]


def test_whole_records_lead_and_fields_that_were_not_compared_are_named():
    prose = "a summary of so many words that no two people would ever write it in the same way"
    answers = [
        {"prompt": str(n), "completion": json.dumps({"n": n, "kind": "a", "why": prose})} for n in range(8)
    ]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, answers)))
    with openai_server(lambda _: json.dumps({"n": 0, "kind": "a", "why": "banana"})) as model:
        table = " ".join(cockpit("eval", model.url, "--data", "rows.jsonl").stdout.split())
    assert f"{model.url} 0.125" in table and "field kind 8 1.00" in table
    assert "does not compare the free text in why" in table


def test_a_server_that_wants_payment_is_told_as_it_is():
    with openai_server(lambda _: 402) as model, pytest.raises(CockpitError, match=r"answered 402.*credit"):
        scores(model.url, data=rows(2), rewards=["exact_match"])


def test_a_reply_in_parts_is_its_text():
    parts = {"role": "assistant", "content": [{"type": "text", "text": "1"}]}
    with openai_server(lambda _: parts) as model:
        assert scores(model.url, data=rows(2), rewards=["exact_match"]) == [(1, 0)]
