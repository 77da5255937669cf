import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from support.shell import cockpit, show, wait_for, write_job
from support.trainer import resume_here, train_here

from cockpit.files import read_json
from cockpit.runs import store


@pytest.fixture
def empty_hub(monkeypatch):
    class NothingHere(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), NothingHere) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        yield
        server.shutdown()


def test_an_unknown_model(empty_hub):
    assert (
        "nobody/nothing was not found" in cockpit("train", "prompts", "model=nobody/nothing", status=1).stderr
    )
    assert (
        "nobody/nothing was not found" in cockpit("chat", "nobody/nothing", "--prompt", "hi", status=1).stderr
    )


def test_bad_input_starts_no_run():
    Path("empty.txt").touch()
    for assignment, message in [
        ("data.source=empty.txt", "empty.txt holds no prompts"),
        ("train.stpes=3", "Did you mean train.steps?"),
        ("train.batch_size=6", "Use a batch of 4 or 8"),
    ]:
        assert message in cockpit("train", "prompts", assignment, status=2).stderr
    assert store.all_runs() == []


def test_a_reward_that_raises_is_explained_and_the_steps_before_it_are_kept(tiny, tmp_path):
    job = write_job(tmp_path, tiny)
    Path("rewards.py").write_text(
        "def wanted_letter(completions, trainer_state):\n"
        "    return [len(text) / (3 - trainer_state.global_step) for text in completions]"
    )
    told = cockpit("train", job, "--name", "bad", "data.prompts=['only one']", status=1).stderr
    assert "rewards.py:wanted_letter raised ZeroDivisionError at rewards.py, line 2" in told
    assert "with 1 separate prompt, there are too few to hold any out" in told
    shown = show("bad")
    assert (shown["status"], shown["checkpoints"], shown["eval"]) == ("failed", [3], None)
    assert "Traceback" in cockpit("logs", "bad").stdout


def test_the_model_is_saved_before_the_last_evaluation_can_fail(tiny, tmp_path):
    job = write_job(tmp_path, tiny)
    Path("rewards.py").write_text(
        "def wanted_letter(completions, trainer_state):\n"
        "    return [float('nan') if trainer_state.global_step == 2 else len(text) for text in completions]"
    )
    run = train_here(job, "train.steps=2", status="failed")
    assert "wanted_letter returned nan" in run.state().error
    assert (run.model_folder / "adapter_model.safetensors").is_file()

    Path("rewards.py").write_text("def wanted_letter(completions): return [100] * len(completions)")
    assert "rewards.py changed since job-1 last ran" in cockpit("resume", run.name, status=2).stderr
    result = read_json(resume_here(run, agreed=True).result_file)
    assert min(result["before"], result["after"]) >= 100, "both must be scored by the mended reward"


def test_a_run_can_be_stopped_while_it_loads(tiny, tmp_path):
    cockpit("train", write_job(tmp_path, tiny), "--detach")
    wait_for(lambda: store.find_run("job-1").state().phase == "loading")
    assert cockpit("stop", "job-1").stdout == "job-1 stopped at step 0.\n"
