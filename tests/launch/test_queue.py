"""Real processes that wait their turn, with no app, command or terminal left open."""

import os
import shlex
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from PIL import Image
from support.folders import write_files
from support.shell import cockpit, column, command, show, wait_for, write_job
from support.trainer import conducted, during_steps, resume_here, unspawned

from cockpit.config.jobfile import load_job
from cockpit.data.row_set import RowSet
from cockpit.errors import CockpitError
from cockpit.launch import queue
from cockpit.preflight.check import check_and_start
from cockpit.runs import controls, lock, store
from cockpit.runs.checkpoints import step_of
from cockpit.runs.inputs import InputsChanged
from cockpit.runs.parent import must_wait, take_final_weights, weights_to_check
from cockpit.runs.state import State
from cockpit.runs.weights import start_of


def test_three_jobs_finish_in_order_after_the_terminal_closes_though_the_second_fails(tiny, tmp_path):
    job = write_job(tmp_path, tiny)
    Path("gate").touch()
    settings = {"first": [], "third": [], "cancelled": [], "second": ["model=nobody/nothing"]}
    starts = [
        command("train", job, "train.steps=2", *more, "--name", name, "--detach")
        for name, more in settings.items()
    ]
    terminal = subprocess.Popen(
        " && ".join([*map(shlex.join, starts), "sleep 600"]), shell=True, start_new_session=True
    )
    wait_for(
        lambda: queue.waiting() == ["third", "cancelled", "second"] and store.find_run("second").state().pid
    )
    os.killpg(terminal.pid, signal.SIGHUP)
    terminal.wait()

    assert show("third")["status"] == "queued"
    assert cockpit("stop", "cancelled").stdout == "cancelled stopped at step 0.\n"
    assert cockpit("queue", "second", "--to", "1").stdout == "1  second\n2  third\n"
    Path("gate").unlink()
    wait_for(lambda: not store.live_runs())
    first, second, third = map(store.find_run, ["first", "second", "third"])
    assert [run.state().status for run in (first, second, third)] == ["finished", "failed", "finished"]
    assert (
        column(first, "time")[-1]
        < second.state_file.stat().st_mtime
        < (third.folder / "inputs.json").stat().st_mtime
    )


def started(job, name, *settings):
    return check_and_start(load_job(str(job), ["train.steps=4", "train.save_every=1", *settings]), name, "")


def test_a_run_waits_for_its_parents_final_weights_though_a_device_is_free(tiny, tmp_path):
    job = write_job(tmp_path, tiny)
    with unspawned():
        a = started(job, "a", "eval.examples=0")
    with lock.hold(a.folder):  # it has no checkpoint yet, and leaves the CPU free
        b, c = started(job, "b", "model=a"), started(job, "c", "model=b")
        assert weights_to_check("c").base == str(tiny)
        assert "queued until a has ended" in cockpit("show", "b").stdout
        with during_steps({2: lambda run: controls.leave(run, controls.Control.PAUSE)}):
            conducted(a, "running")
    a = store.rename_run(a, "renamed")
    assert (a.state().status, queue.granted(b), queue.waiting()) == ("paused", None, ["b", "c"])
    with lock.hold(a.folder):
        conducted(a, "running")
    wait_for(lambda: b.state().phase)
    assert step_of(start_of(b).adapter) == 4
    controls.kill(b)
    wait_for(lambda: not c.is_alive())
    assert c.state().error.startswith("b ended as interrupted, with no final weights for c to start from.")
    assert "Resume b and then c" in c.state().error


def test_a_run_never_starts_from_the_checkpoint_of_a_parent_that_failed(unbroken, tiny, tmp_path):
    job = write_job(tmp_path, tiny)
    with lock.hold(unbroken.folder), unspawned():
        best, pinned = (
            started(job, "best", "model=unbroken@best"),
            started(job, "pinned", "model=unbroken@20"),
        )
        assert (must_wait(best), must_wait(pinned)) == (True, False)
    unbroken.write_state(State("failed"))
    with pytest.raises(CockpitError, match="unbroken ended as failed"):
        take_final_weights(best)
    unbroken.write_state(State("finished"))
    assert take_final_weights(best)
    assert step_of(start_of(best).adapter) == unbroken.checkpoints.best()


@contextmanager
def busy_cpu():
    holder = store.create_run("holder", "")
    with lock.hold(holder.folder):
        queue.join(queue.Ticket("holder", [queue.CPU], 1, held=[queue.CPU]))
        yield


def table(answer):
    return "question,answer\n" + "".join(f"case {n},{answer}\n" for n in range(20))


def queued(tiny, source, *settings):
    with busy_cpu(), unspawned():
        settings = [f"model={tiny}", f"data.source={source}", "train.steps=1", "eval.samples=0", *settings]
        return check_and_start(load_job("sft", settings), "late", "")


def answers_in(run):
    rows = RowSet(run.folder / "data", 0)
    return [
        {row["messages"][-1]["content"] for row in some}
        for some in (rows.for_step(1, len(rows)), rows.held_out())
    ]


@pytest.mark.parametrize("source", ["set/train.csv", "set", "s*/train*.csv", "make.py:rows"])
def test_a_queued_run_trains_on_its_data_as_it_was(tiny, source):
    reader = "import csv\ndef rows(): return csv.DictReader(open('set/train.csv'))"
    held_out = table("held").replace("case", "other")
    write_files({"set/train.csv": table("old"), "set/a.png": "", "make.py": reader, "own.csv": held_out})
    run = queued(tiny, source, "eval.source=own.csv")
    write_files({"set/train.csv": table("new"), "set/train2.csv": table("more"), "make.py": "rows = list"})
    Path("own.csv").unlink()
    conducted(run, "finished")
    assert answers_in(run) == [{"old"}, {"held"}]
    assert ("the file a.png" in str(run.state().notes)) == (source == "set")
    assert not run.snapshot_folder.exists()
    with pytest.raises(InputsChanged, match="its own copy of its rows"):
        resume_here(run, "train.steps=2")


def test_a_bad_row_of_a_queued_run_is_named_in_the_users_file_and_can_be_mended(tiny, monkeypatch):
    monkeypatch.setattr("cockpit.preflight.check._SURVEYED_ROWS", 5)
    Path("rows.csv").write_text(table("old") + "last,\n")
    run = conducted(queued(tiny, "rows.csv"), "failed")
    assert run.state().error.startswith(f"{Path.cwd()}/rows.csv, line 22:")
    Path("rows.csv").write_text(table("new"))
    assert answers_in(resume_here(run)) == [{"new"}, {"new"}]


@pytest.mark.parametrize("changed", ["0.png", "rows.csv"])
def test_a_queued_run_pauses_if_what_it_could_not_copy_has_changed(tiny_vision, changed):
    Image.new("RGB", (8, 8)).save("0.png")
    Path("rows.csv").write_text("question,answer,image\n" + "".join(f"case {n},no,0.png\n" for n in range(4)))
    run = queued(tiny_vision, "rows.csv", "data.rows=4", f"data.stream={changed == 'rows.csv'}".lower())
    time.sleep(0.05)
    Path(changed).write_bytes(Path(changed).read_bytes() + b"\n")
    assert f"{Path.cwd() / changed} changed after late was queued" in conducted(run, "paused").state().error
    assert column(resume_here(run), "step") == [1]


def test_each_device_has_its_own_order_and_a_dead_holder_frees_it():
    runs = {name: store.create_run(name, "") for name in ("a", "b", "pair", "later", "other")}
    wishes = {
        "a": (["0", "1"], 1),
        "b": (["0", "1"], 1),
        "pair": (["0", "1"], 2),
        "later": (["0"], 1),
        "other": (["2"], 1),
    }
    locks = {name: lock.hold(run.folder) for name, run in runs.items()}
    for name, (choices, count) in wishes.items():
        locks[name].__enter__()
        queue.join(queue.Ticket(name, choices, count))

    def holders():
        return {name: held for name in locks if (held := queue.granted(runs[name]))}

    assert holders() == {"a": ["0"], "b": ["1"], "other": ["2"]}
    locks.pop("a").__exit__(None, None, None)
    assert holders() == {"b": ["1"], "other": ["2"]}, "a later run must not take what the pair waits for"
    locks.pop("b").__exit__(None, None, None)
    assert holders() == {"pair": ["0", "1"], "other": ["2"]}
