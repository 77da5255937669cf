"""Under a scheduler: one command that can be given again, on any host that shares the home."""

import errno
import json
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support.shell import cockpit, column, command, show, wait_for, write_job
from support.trainer import resume_here

from cockpit.config.jobfile import load_job
from cockpit.errors import InputError
from cockpit.files import write_json
from cockpit.launch.rerun import changes_to_resume_with
from cockpit.preflight.check import resolved
from cockpit.runs import heartbeat, store
from cockpit.runs.state import State


def test_the_same_command_starts_goes_on_and_then_does_nothing(unbroken, tiny, tmp_path):
    again = ["train", write_job(tmp_path, tiny), "--name", "batch", "--foreground", "--resume"]
    Path("gate").write_text("4")
    with subprocess.Popen(command(*again), stdout=subprocess.PIPE, text=True) as job:
        wait_for(lambda: (run := store.run_named("batch")) and run.state().step == 3)
        assert show("batch")["pid"] == job.pid
        job.send_signal(signal.SIGTERM)
        Path("gate").unlink()
        assert ("paused at step 4" in job.stdout.read(), job.wait()) == (True, 1)
    assert "The model is better than before" in cockpit(*again).stdout
    run = store.find_run("batch")
    assert column(run, "loss") == column(unbroken, "loss")
    assert "finished at step 30" in run.log_file.read_text()
    assert cockpit(*again).stdout == "batch has already finished.\n"


def test_a_job_that_differs_is_not_taken_for_the_stored_run(unbroken, trained_home):
    def changes(*settings):
        written = load_job(str(trained_home.parent / "job.toml"), settings)
        return changes_to_resume_with(unbroken, written, resolved(written))

    assert changes("train.learning_rate=1", "train.steps=5") == []
    assert changes("train.steps=50", "processes=2") == ["processes=2", "train.steps=50"]
    unbroken.job_file.write_text(unbroken.job_file.read_text().replace("[train]", "[train]\nmicro_batch = 2"))
    assert changes() == []
    with pytest.raises(InputError, match=r"started with another lora\.rank"):
        changes("lora.rank=2", "lora.alpha=32")


def test_a_run_on_another_host_is_alive_until_its_heartbeat_is_stale(unbroken):
    unbroken.write_state(State("running", step=3))
    for age, status in ((heartbeat.SECONDS_TO_STALE + 1, "interrupted"), (1, "running")):
        write_json(unbroken.folder / "heartbeat.json", {"host": "other", "pid": 1, "time": time.time() - age})
        assert json.loads(cockpit("runs", "--json").stdout)[0]["status"] == status
    for attempt in (lambda: resume_here(unbroken, "train.steps=40"), lambda: store.delete_run(unbroken)):
        with pytest.raises(InputError, match="is running"):
            attempt()


def test_without_locks_the_heartbeat_says_whether_a_run_is_alive(unbroken, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "")

    monkeypatch.setattr("fcntl.flock", unsupported)
    unbroken.write_state(State("running", step=3))
    assert unbroken.state().status == "interrupted"
    heartbeat.beat(unbroken.folder)
    assert unbroken.state().status == "running"
