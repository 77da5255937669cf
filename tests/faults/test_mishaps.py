"""Each mishap gives a clear state or message, and harms nothing else."""

import errno
import os
import shlex
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from support.folders import stored_run
from support.screen import opened, see
from support.shell import cockpit, column, command, show, wait_for, write_job
from support.trainer import during_steps, resume_here, train_here

from cockpit.cli.follow import follow
from cockpit.errors import CockpitError
from cockpit.launch import queue, starting
from cockpit.runs import controls, lock, store
from cockpit.runs.state import State
from cockpit.runs.steering import steer
from cockpit.runs.summary import summarize
from cockpit.training import saving
from cockpit.ui.app import Cockpit


def at_once(*arguments):
    both = [subprocess.Popen(command(*arguments), stderr=subprocess.PIPE, text=True) for _ in range(2)]
    told = sorted(process.communicate()[1] for process in both)
    assert sorted(process.returncode for process in both) == [0, 2], told
    return told[1]


@pytest.fixture
def busy_cpu():
    """New runs then stay in the queue, which spares the test their trainers."""
    holder = stored_run("holder", steps=0, status="running", pid=os.getpid())
    with lock.hold(holder.folder):
        queue.join(queue.Ticket("holder", [queue.CPU], 1, [queue.CPU]))
        yield
        for run in set(store.live_runs()) - {holder}:
            wait_for(lambda run=run: run.state().pid)
            controls.kill(run)


def test_two_runs_given_one_name_and_two_resumes_at_once(tiny, tmp_path, busy_cpu):
    assert "already exists" in at_once("train", write_job(tmp_path, tiny), "--name", "twin", "--detach")
    assert cockpit("pause", "twin").stdout == "twin paused at step 0.\n"
    assert "twin is running" in at_once("resume", "twin", "--detach")
    assert queue.waiting() == ["twin"]


def test_changes_made_at_once_from_two_apps_all_arrive(unbroken):
    changes = [
        f"{key}=0.5" for key in ("rl.beta", "rl.temperature", "train.learning_rate", "rewards.0.weight")
    ]
    unbroken.write_state(State("paused"))
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda change: steer(unbroken, [change]), changes))
    assert unbroken.job_file.read_text().count("= 0.5\n") == 4


def test_a_reused_pid_is_never_signalled():
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as stranger:
        stored_run("one", status="running", pid=stranger.pid)
        assert "not running (interrupted)" in cockpit("stop", "one", "--force", status=2).stderr
        assert stranger.poll() is None
        stranger.kill()


def test_a_pid_from_another_host_is_never_signalled():
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as stranger:
        run = stored_run("one", status="running", pid=stranger.pid)
        with lock.hold(run.folder):  # as a trainer elsewhere holds it, through a shared file system
            assert "nothing was killed" in cockpit("stop", "one", "--force", status=2).stderr
        assert stranger.poll() is None
        stranger.kill()


def test_an_eval_that_is_cancelled_or_killed_leaves_the_run_finished(unbroken, busy_cpu):
    for end in (lambda run: controls.send(run, controls.Control.PAUSE), controls.kill):
        starting.score_again(unbroken)
        wait_for(lambda: unbroken.state().pid)
        end(unbroken)
        wait_for(lambda: not unbroken.is_alive())
        assert (unbroken.state().status, unbroken.state().error) == ("finished", None)
        with pytest.raises(CockpitError, match="The last evaluation did not finish"):
            follow(unbroken)


def test_sigterm_and_sighup_save_and_exit_and_a_frozen_trainer_shows_as_stalled(tiny, tmp_path):
    Path("gate").write_text("4")
    run = store.find_run(cockpit("train", write_job(tmp_path, tiny), "--detach").stdout.strip())
    wait_for(lambda: run.state().step == 3 or not run.is_alive())
    pid = run.state().pid
    assert (os.sched_getscheduler(pid), psutil.Process(pid).nice()) == (os.SCHED_BATCH, os.nice(0))
    os.kill(pid, signal.SIGSTOP)
    os.utime(run.state_file, (0, 0))
    assert "while training" in show(run.name)["alerts"][0]["message"]
    os.utime(run.state_file)
    os.kill(pid, signal.SIGCONT)
    os.kill(pid, signal.SIGTERM)
    os.kill(pid, signal.SIGHUP)
    wait_for(lambda: controls.pending(run))
    Path("gate").unlink()
    wait_for(lambda: not run.is_alive())
    assert (run.state().status, run.checkpoints.last_step()) == ("paused", 4)


def test_a_slow_run_is_saved_by_the_clock(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    assert list(train_here(write_job(tmp_path, tiny), "train.steps=3").checkpoints.complete()) == [1, 2, 3]


def test_a_torn_last_line_is_neither_shown_nor_kept(unbroken):
    for records in (unbroken.metrics, unbroken.rollouts, unbroken.events):
        with records.path.open("a") as file:
            file.write('{"step": 31, "lo')
    assert (show("unbroken")["status"], len(cockpit("metrics", "unbroken").stdout.splitlines())) == (
        "finished",
        30,
    )
    assert column(resume_here(unbroken, "train.steps=31"), "step") == list(range(1, 32))


def test_a_disk_that_fills_during_a_save(tiny, tmp_path, monkeypatch):
    def no_space(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with during_steps({3: lambda _: monkeypatch.setattr("torch.save", no_space)}):
        run = train_here(write_job(tmp_path, tiny), "train.steps=6", "train.save_every=2", status="failed")
    assert run.state().error == "The disk is full. Free some space, then resume the run."
    assert [path.name for path in run.checkpoints.folder.iterdir()] == ["checkpoint-2"]


def test_a_really_full_disk_is_reported_and_the_run_resumes_once_there_is_room(unbroken, tiny, tmp_path):
    if subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("no private mounts here")
    job, python = write_job(tmp_path, tiny), shlex.join(command())
    Path("gate").write_text("12")
    script = f"""
        mkdir small && mount -t tmpfs -o size=8m none small && export COCKPIT_HOME=$PWD/small
        {python} train {job} --name squeezed --detach
        until grep -qs '"step": 11,' small/runs/squeezed/state.json; do sleep 0.1; done
        cat /dev/zero > small/filler; rm gate
        {python} logs squeezed --follow
        cp -r small/runs/squeezed {unbroken.folder.parent}
    """
    subprocess.run(["unshare", "-Urm", "sh", "-c", script], capture_output=True, timeout=120, check=True)
    run = store.find_run("squeezed")
    assert run.state().error == "The disk is full. Free some space, then resume the run."
    assert column(resume_here(run), "loss") == column(unbroken, "loss")


def test_a_read_only_home_can_be_read_and_says_so_otherwise(unbroken, home):
    def without_privilege(*arguments):
        drop = ["setpriv", "--bounding-set", "-dac_override", "--inh-caps", "-dac_override"] * (
            os.getuid() == 0
        )
        return subprocess.run([*drop, *command(*arguments)], capture_output=True, text=True)

    subprocess.run(["chmod", "-R", "a-w", home], check=True)
    try:
        assert "finished" in without_privilege("show", "unbroken").stdout
        for arguments in (
            ["train", "prompts"],
            ["resume", "unbroken", "train.steps=40"],
            ["delete", "unbroken"],
        ):
            done = without_privilege(*arguments)
            assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
            assert str(home) in done.stderr
            assert "Permission denied" in done.stderr
    finally:
        subprocess.run(["chmod", "-R", "u+w", home], check=True)
    assert summarize(unbroken).state.status == "finished"


async def test_a_run_deleted_while_it_is_watched():
    stored_run("other")
    run = stored_run("one")
    async with opened(Cockpit(run)) as pilot:
        await see(pilot, "kl 0.2 ", 5)
        shutil.rmtree(run.folder)
        await see(pilot, "has been deleted", 5)
        await pilot.press("r", "t", "escape", "f", "enter", "escape", "o", "escape", "3", "left", "p", "5")
        await see(pilot, "other", 5)
    assert [path.name for path in store.runs_folder().iterdir()] == ["other"]


def test_a_cached_model_needs_no_network(tiny, tmp_path, monkeypatch):
    from cockpit.models.download import fetch
    from cockpit.runs.weights import Weights

    cached = tmp_path / "hub/models--org--small"
    shutil.copytree(tiny, cached / "snapshots" / ("a" * 40))
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("a" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cached.parent))
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("it used the network"))
    assert fetch(Weights("org/small"), print).name == "a" * 40
    assert train_here(write_job(tmp_path, "org/small"), "train.steps=1").state().step == 1


@pytest.mark.parametrize("arguments", [["chat", "unbroken"], ["check", "prompts", "model=unbroken"]], ids=str)
def test_no_child_outlives_its_owner(unbroken, arguments):
    with subprocess.Popen(command(*arguments), stdin=subprocess.PIPE) as owner:
        children = psutil.Process(owner.pid).children
        wait_for(lambda: any(child.num_threads() > 1 for child in children()))
        family = children()
        owner.kill()
    wait_for(lambda: not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in family), 5)
