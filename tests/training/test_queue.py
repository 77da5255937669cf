"""Real processes that wait their turn, with no app, command or terminal left open."""

import os
import shlex
import signal
import subprocess
from pathlib import Path

from support.shell import cockpit, column, command, show, wait_for, write_job

from cockpit.runs import lock, queue, store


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
