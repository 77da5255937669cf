"""The user's code runs as it would in a plain script."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support.folders import write_files
from support.shell import cockpit, column, show, wait_for, write_job
from support.trainer import forget_user_code

from cockpit.errors import InputError
from cockpit.runs import store
from cockpit.runs.crash import crash_in
from cockpit.runs.state import Phase
from cockpit.training.run_logger import RunLogger
from cockpit.usercode.functions import load_function

WITH_PROCESSES = """
import atexit, multiprocessing, pathlib, signal, subprocess, time
from concurrent.futures import ProcessPoolExecutor

def length(text):
    import utils
    return utils.FACTOR * len(text)

if multiprocessing.current_process().name == "MainProcess":
    LEFT_OPEN = ProcessPoolExecutor(1), multiprocessing.Pool(1)
    atexit.register(pathlib.Path("exited").touch)  # as wandb writes its last records
    assert LEFT_OPEN[1].map(length, ["abc"]) == [3]

def ring(*_):
    raise TimeoutError

def wanted_letter(completions):
    # This must not reach a worker that starts later.
    pathlib.Path(__file__).with_stem("utils").write_text("FACTOR = 100")
    for method in ("fork", "spawn", "forkserver"):
        context = multiprocessing.get_context(method)
        with context.Pool(1) as pool:
            assert pool.map(length, ["abc"]) == [3]
        for _ in range(20 if method == "fork" else 1):
            sleeper = context.Process(target=time.sleep, args=[600])
            sleeper.start()
            sleeper.terminate()
            sleeper.join()
            assert sleeper.exitcode == -signal.SIGTERM
    sleeper = subprocess.Popen(["sleep", "600"])
    sleeper.send_signal(signal.SIGHUP)
    assert sleeper.wait() == -signal.SIGHUP
    signal.signal(signal.SIGALRM, ring)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        time.sleep(600)
    except TimeoutError:
        scores = list(LEFT_OPEN[0].map(length, completions))
    pathlib.Path("workers").write_text(" ".join(str(p.pid) for p in multiprocessing.active_children()))
    return scores
"""

NEIGHBOURLY = """
import importlib, multiprocessing
import helpers.deep.inner
from utils import WHO
import numpy, json

def late(_=None):
    import lazy
    return lazy.WHO

def reward():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pooled = [*pool.map(late, [0]), *pool.map(helpers.deep.inner.who, [0])]
    return {WHO, late(), importlib.import_module("utils").WHO, numpy.WHO, *pooled}, json.loads("1")
"""


def is_gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.fixture(autouse=True)
def as_in_a_new_process():
    forget_user_code()
    yield
    forget_user_code()


def test_a_reward_starts_and_ends_processes_and_leaves_none_behind(tiny, tmp_path):
    job = write_job(tmp_path, tiny)
    write_files({"rewards.py": WITH_PROCESSES, "utils.py": "FACTOR = 1"})
    cockpit("train", job, "train.steps=1", "eval.examples=0")
    run = store.find_run("job-1")
    assert (run.state().status, column(run, "step")) == ("finished", [1])
    assert {
        e["rewards"]["wanted_letter"] - len(e["turns"][0]["completion"]) for e in run.rollouts.read()
    } == {0}
    workers = list(map(int, Path("workers").read_text().split()))
    assert (len(workers), Path("exited").exists()) == (2, True)
    wait_for(lambda: all(map(is_gone, workers)), 5)


def test_each_folder_has_its_own_neighbours_and_libraries_have_none_of_them(tmp_path):
    for who, name in (("one", "rewards.py"), ("two é", "my.reward-v2.py")):
        files = dict.fromkeys(["utils.py", "lazy.py", "numpy.py"], f"WHO = {who!r}") | {
            name: NEIGHBOURLY,
            "helpers/deep/__init__.py": "",
            "helpers/deep/inner.py": "import utils\ndef who(_): return utils.WHO",
            "json/notes.txt": "a folder of data, named like a library",
        }
        write_files({f"{who}/{file}": text for file, text in files.items()})
    one = load_function(tmp_path / "one/rewards.py", "reward")
    two = load_function(tmp_path / "two é/my.reward-v2.py", "reward")
    assert (two(), one()) == (({"two é"}, 1), ({"one"}, 1))
    assert not hasattr(__import__("numpy"), "WHO")


def test_a_file_named_after_the_library_that_it_imports_gets_the_library(tmp_path):
    write_files({"tomlkit.py": "from tomlkit import parse\ndef reward(): return parse('a = 1')['a']"})
    assert load_function(tmp_path / "tomlkit.py", "reward")() == 1


def test_a_neighbour_is_loaded_once_and_a_pickle_of_its_class_opens(tmp_path):
    write_files(
        {
            "features.py": "class Grader: pass",
            "rewards.py": "import pickle, features\n"
            "def reward(): return type(pickle.load(open('grader.pkl', 'rb'))) is features.Grader\n"
            "def broken(): from features import Absent",
            "other.py": "from features import Absent",
        }
    )
    dump = "import pickle, features; pickle.dump(features.Grader(), open('grader.pkl', 'wb'))"
    subprocess.run([sys.executable, "-c", dump], check=True)
    assert load_function(tmp_path / "rewards.py", "reward")() is True
    with pytest.raises(InputError, match="cannot import name 'Absent' from 'features'"):
        load_function(tmp_path / "other.py", "Absent")


def test_cached_bytecode_never_hides_an_edit(tmp_path):
    write_files({"utils.py": "N = 1", "rewards.py": "from utils import N"})
    subprocess.run([sys.executable, "-m", "compileall", "-q", "utils.py"], check=True)
    status = Path("utils.py").stat()
    Path("utils.py").write_text("N = 2")
    os.utime("utils.py", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert load_function(tmp_path / "rewards.py", "N") == 2


def test_a_reward_that_segfaults_is_named_and_a_later_kill_is_not_laid_on_it(tiny, tmp_path):
    job = write_job(tmp_path, tiny)
    write_files(
        {
            "native.py": "import ctypes\ndef peek():\n    return ctypes.string_at(0)",
            "rewards.py": "import native\ndef wanted_letter(completions): return native.peek()",
        }
    )
    told = cockpit("train", job, "--name", "bad", status=1).stderr
    assert "The reward rewards.py:wanted_letter crashed at native.py, line 3: Segmentation fault." in told
    assert show("bad")["status"] == "failed"
    assert 'rewards.py", line 2 in wanted_letter' in cockpit("logs", "bad").stdout

    run = store.find_run("bad")
    with run.log_file.open("a") as log:
        RunLogger(run, log).enter(Phase.LOADING)  # the next trainer, which is then killed
    assert run.state().status == "interrupted"


@pytest.mark.parametrize(
    ("job", "call", "cause"),
    [
        (
            {"env": {"use": "maze é"}},
            "env.Environment().step()",
            "The environment maze é crashed at env.py, line 4",
        ),
        (
            {"rewards": [{"use": "maze é/other.py:first"}, {"use": "maze é/all.py:second"}]},
            "env.second()",
            "The reward all.py:second crashed at env.py, line 5: Aborted",
        ),
        (
            {"rewards": [{"use": "maze é/env.py:second"}]},
            "os.abort()",
            "The process crashed at <string>, line 1",
        ),
    ],
)
def test_a_crash_is_laid_on_the_code_that_was_running(job, call, cause, tmp_path):
    code = "import os\nclass Environment:\n    def step(self):\n        os.abort()\ndef second(): os.abort()"
    write_files({"maze é/env.py": code})
    script = f"import os, sys; sys.path.append({str(tmp_path / 'maze é')!r}); import env; {call}"
    done = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", script], capture_output=True, text=True
    )
    job = json.loads(json.dumps(job).replace('"maze', f'"{tmp_path}/maze'))
    assert crash_in(done.stderr, job).cause.startswith(cause)


def test_a_pause_does_not_wait_for_a_reward_that_hangs(tiny, tmp_path):
    job = write_job(tmp_path, tiny)
    code = """
import pathlib
def wanted_letter(completions, trainer_state):
    if trainer_state.global_step == 1:
        pathlib.Path("hanging").touch()
        sum(range(10**12))
    return [text.count("a") for text in completions]
"""
    write_files({"rewards.py": code})
    cockpit("train", job, "eval.examples=0", "--name", "stuck", "--detach")
    wait_for(Path("hanging").exists)
    cockpit("pause", "stuck")
    run = store.find_run("stuck")
    wait_for(lambda: not run.is_alive(), 60)
    assert (run.state().status, run.checkpoints.last_step()) == ("paused", 1)
    assert "The reward rewards.py:wanted_letter kept the run from ending" in run.log_file.read_text()
