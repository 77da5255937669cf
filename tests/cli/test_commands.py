import json
import subprocess
import sys

import pytest
from support.folders import HOSTILE, stored_run
from support.shell import cockpit, show

from cockpit.errors import InputError
from cockpit.runs import lock, store
from cockpit.runs.checkpoints import Checkpoints


def test_the_lock_and_not_the_stored_pid_says_whether_a_run_is_alive():
    run = stored_run("one", status="running", pid=1)
    assert (show("one")["status"], show("one")["pid"]) == ("interrupted", None)
    with lock.hold(run.folder):
        assert run.state().status == "running"
        for arguments in (["delete", "one"], ["rename", "one", "two"], ["resume", "one"]):
            assert "one is running" in cockpit(*arguments, status=2).stderr
    assert "not running" in cockpit("pause", "one", status=2).stderr


def test_rename_and_delete():
    stored_run("one")
    stored_run("two")
    assert "already exists" in cockpit("rename", "one", "two", status=2).stderr
    cockpit("rename", "one", "three")
    cockpit("delete", "two")
    assert [run["name"] for run in json.loads(cockpit("runs", "--json").stdout)] == ["three"]
    assert "Did you mean three?" in cockpit("show", "thre", status=2).stderr


@pytest.mark.parametrize("name", ["../out", "a/b", ".", "", "-x", "a b", "a@1", "x" * 65, "a\n"])
def test_a_name_cannot_leave_the_runs_folder(name):
    with pytest.raises(InputError, match="cannot name a run"):
        store.create_run(name, "")


def test_runs_are_numbered_and_private():
    stored_run("job-4")
    run = store.create_run(None, "job")
    assert (run.name, run.folder.stat().st_mode & 0o777) == ("job-5", 0o700)


def test_a_damaged_or_newer_run_hides_no_other():
    stored_run("good")
    (stored_run("damaged").folder / "state.json").write_text("{")
    stored_run("newer").header_file.write_text('{"format": 99}')
    errors = {run["name"]: run["error"] for run in json.loads(cockpit("runs", "--json").stdout)}
    assert errors["good"] is None
    assert "cannot be read" in errors["damaged"]
    assert "newer cockpit" in errors["newer"]


def test_no_command_prints_an_escape_code_and_json_keeps_the_text():
    run = stored_run("one", worst=HOSTILE, status="failed", cause=HOSTILE)
    run.log_file.write_text(HOSTILE + "\n")
    for command in ("show", "logs", "rollouts"):
        printed = cockpit(command, "one").stdout
        assert "[/INST]" in printed
        assert "\x1b" not in printed
    assert json.loads(printed.splitlines()[1])["turns"][0]["completion"] == HOSTILE


def test_the_last_complete_checkpoint_is_picked_and_saved_ones_are_not_pruned(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    for step in (2, 4, 6, 8, 10):
        (checkpoints.drafts / f"checkpoint-{step}").mkdir(parents=True)
        checkpoints.publish(step, 2, requested=step == 4)
    (tmp_path / "checkpoint-20").mkdir()
    assert (list(checkpoints.complete()), checkpoints.last_step()) == ([4, 8, 10], 10)


def test_listing_runs_loads_neither_the_app_nor_torch():
    stored_run("one")
    arguments = [sys.executable, "-X", "importtime", "-m", "cockpit", "runs"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "cockpit.runs.store" in loaded
    assert not loaded & {"textual", "torch"}


def test_the_shell_completes_commands_runs_and_jobs(monkeypatch):
    stored_run("triage")
    monkeypatch.setenv("_COCKPIT_COMPLETE", "complete_bash")
    for typed, completed in [("sw", "sweep"), ("show tr", "triage"), ("train gsm", "gsm8k")]:
        monkeypatch.setenv("COMP_WORDS", f"cockpit {typed}")
        monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
        assert cockpit().stdout == f"{completed}\n"


def test_settings_that_differ_never_look_alike():
    for name in ("one", "two"):
        run = stored_run(name)
        run.job_file.write_text(f'system = "{"long " * 20}{name} way"\n{run.job_file.read_text()}')
    table = cockpit("compare", "one", "two").stdout
    assert "one way" in table
    assert "two way" in table
