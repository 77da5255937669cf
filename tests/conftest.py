import gc
import os
import shutil
from contextlib import suppress
from unittest.mock import Mock

import pytest
import torch
from hypothesis import settings
from support import tickets
from support.servers import custom, hand_written, in_thread
from support.shell import cockpit, write_job
from support.tiny import build_tiny_caller, build_tiny_model, build_tiny_vision_model
from support.trainer import train_here
from torch.optim.optimizer import register_optimizer_step_pre_hook

from cockpit.errors import InputError
from cockpit.preflight.live_preview import LivePreview
from cockpit.runs import controls, store

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")
os.environ.update(CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1")
torch.set_num_threads(1)
for inherited in ("NO_COLOR", "TMUX", "COCKPIT_WEBHOOK"):
    os.environ.pop(inherited, None)


def pytest_addoption(parser):
    parser.addoption("--vllm", help="A vllm program, to run the tests that need the real server.")
    parser.addoption("--grid", action="store_true", help="Try every way of dividing a run among processes.")
    parser.addoption("--kills", type=int, default=0, help="Run the long fault harness, with this many kills.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests that train the most stay in one worker, and the other takes the rest."""
    for item in items:
        if (
            item.path.parent.name in ("training", "faults", "launch", "alerts", "cli")
            and "tiny" in item.fixturenames
        ):
            item.add_marker(pytest.mark.xdist_group("training"))
    gc.freeze()  # or every collection would scan all of torch


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, request):
    monkeypatch.setenv("COCKPIT_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    if "live_preview" not in request.fixturenames:  # it would start a process that loads torch
        monkeypatch.setattr(LivePreview, "_ask", Mock(side_effect=InterruptedError))
    torch.manual_seed(0)  # so that no test depends on those before it
    yield tmp_path / "home"
    for run in store.live_runs():
        if run.state().pid != os.getpid():
            with suppress(InputError, ProcessLookupError):
                controls.kill(run)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return build_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def caller(tmp_path_factory):
    return build_tiny_caller(tmp_path_factory.mktemp("caller"))


@pytest.fixture(scope="session")
def trained_home(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COCKPIT_HOME", str(folder / "home"))
        cockpit("train", write_job(folder, tiny), "--name", "unbroken")
    return folder / "home"


@pytest.fixture
def unbroken(trained_home, home):
    """This test's own copy of a finished run of the standard job."""
    shutil.copytree(trained_home, home)
    return store.find_run("unbroken")


@pytest.fixture(scope="session")
def classifier_home(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("classifier")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COCKPIT_HOME", str(folder / "home"))
        patch.chdir(folder)
        train_here(tickets.job(tiny, tickets.rows(300), eval={"general": True}), name="triage")
    return folder / "home"


@pytest.fixture
def classifier(classifier_home, home):
    """This test's own copy of a finished run that sorts tickets."""
    shutil.copytree(classifier_home, home)
    return store.find_run("triage")


@pytest.fixture(scope="session")
def tiny_vision(tmp_path_factory):
    return build_tiny_vision_model(tmp_path_factory.mktemp("vision"))


@pytest.fixture
def live_preview():
    """Asking for it lets Launch show its preview."""


@pytest.fixture
def updates():
    """The optimizer's settings at each update."""
    seen = []
    hook = register_optimizer_step_pre_hook(
        lambda optimizer, *_: seen.append(dict(optimizer.param_groups[0]))
    )
    yield seen
    hook.remove()


@pytest.fixture
def serve():
    servers = []

    def start(*episode, **options):
        servers.append(custom(*episode, **options) if episode else hand_written(**options))
        return in_thread(servers[-1])

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
