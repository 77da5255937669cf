"""The jobs in an export."""

import shutil
from pathlib import Path

from support import tickets
from support.shell import column
from support.trainer import during_steps, train_here

from cockpit.config.jobfile import as_toml
from cockpit.export.handover import write_jobs
from cockpit.files import read_toml
from cockpit.runs import events, store
from cockpit.runs.steering import steer


def test_a_colleague_trains_the_same_model_from_an_export_whose_parent_is_gone(
    tiny, tmp_path, export, monkeypatch
):
    job = tickets.job(tiny, tickets.rows(40), steps=2)
    job["train"]["save_every"] = 1
    first = train_here(job, name="first")
    losses = [column(first, "loss")]
    second = train_here(tickets.job("first@1", tickets.rows(40), steps=3, seed=5), name="second")
    losses.append(column(second, "loss"))
    store.delete_run(first)
    export("second", "adapter")
    texts = [Path("out", name).read_text() for name in ("job-1.toml", "job.toml")]
    assert not any(str(path) in text for path in (tmp_path, tiny.parent) for text in texts)
    assert f"beside this file: {tiny.name}, tickets.csv" in texts[0] and "Train job-1.toml first" in texts[1]
    assert ", torch " in texts[1] and read_toml(Path("out/job.toml"))["digests"].keys() == {"tickets.csv"}

    monkeypatch.setenv("COCKPIT_HOME", str(tmp_path / "theirs"))
    shutil.copytree(tiny, Path("out", tiny.name))
    shutil.move("tickets.csv", "out")
    again = [train_here("out/job-1.toml", name="first"), train_here("out/job.toml")]
    assert [column(run, "loss") for run in again] == losses and "digests" not in again[1].state().notes
    tickets.write_csv("out/tickets.csv", tickets.rows(41))
    assert "tickets.csv: not the same data" in train_here("out/job.toml").state().notes["digests"]


def test_the_job_is_the_one_that_the_run_began_with_and_has_nothing_private(tiny, tmp_path, monkeypatch):
    with during_steps({1: lambda run: steer(run, ["train.learning_rate=0.5"])}):
        run = train_here(tickets.job(tiny, tickets.rows(40), steps=3))
    monkeypatch.setenv("MY_TOKEN", "SECRET-OF-MINE")
    private = {
        "system": "use SECRET-OF-MINE",
        "hub": {"repo": "SECRET/name"},
        "data": [
            {"prompts": ["SECRET row"]},
            {"source": "/home/SECRET/rows.py:make"},
            *({"source": f"/SECRET/{one}/train.csv"} for one in ("en", "de")),
        ],
        "rewards": [{"use": "judge", "url": "http://SECRET.corp/v1", "key_env": "KEY", "rubric": "Be kind."}],
        "env": {
            "command": ["serve", "--key", "SECRET"],
            "tasks": {
                "a": dict.fromkeys(["API_KEY", "apiKey", "Password", "authorization"], "SECRET")
                | {"db": "/srv/SECRET/x"}
            },
        },
    }
    run.job_file.write_text(as_toml(run.job_values() | private))
    events.record(run, 3, "change", key="model", old=None, new="digest", files=["/SECRET/model"])
    write_jobs(tmp_path, run, 3)
    text, job = Path("job.toml").read_text(), read_toml(Path("job.toml"))
    assert "SECRET" not in text and "rewards.0.url" in text and "At step 2: lr" in text
    assert job["train"]["learning_rate"] == 0.02 and job["model"] == f"./{tiny.name}"
    assert [data["source"] for data in job["data"]] == ["rows.py:make", "./en/train.csv", "./de/train.csv"]
    assert job["rewards"] == [{"use": "judge", "key_env": "KEY", "rubric": "Be kind."}]
