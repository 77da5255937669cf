"""Several real processes under torchrun give the losses of one."""

import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file
from support.shell import cockpit, column, command, show, wait_for, write_job
from support.tiny import build_tiny_model
from support.trainer import train_here
from transformers import AutoModelForCausalLM

from cockpit.files import read_json
from cockpit.runs import store

STEADY = ["train.schedule=constant", "train.learning_rate=0.002", "eval.every=2", "train.micro_batch=2"]
ON_PAIRS = [*STEADY, "rewards=", "rl=", "data.source=pairs.jsonl", "train.batch_size=5"]
JOBS = {
    "sft": [*ON_PAIRS, "algorithm=sft"],
    "dpo": [*ON_PAIRS, "algorithm=dpo", "tuning=full"],
    "grpo": [*STEADY, "train.batch_size=24", "train.micro_batch=5"],
}
# The whole grid takes five minutes, so by default only one of its cells runs. The killed rank tries DDP.
USUAL = [("grpo", True, 2)]
GRID = [(job, fsdp, nodes) for job in ("sft", "grpo") for fsdp in (False, True) for nodes in (1, 2)]
GRID += [("dpo", False, 1), ("dpo", True, 1)]


def pytest_generate_tests(metafunc):
    if "nodes" in metafunc.fixturenames:
        cases = dict.fromkeys(USUAL + GRID * metafunc.config.getoption("--grid"))
        metafunc.parametrize(("algorithm", "fsdp", "nodes"), list(cases))


@pytest.fixture
def job(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    pairs = ({"prompt": f"q{n}", "chosen": "yes" * (1 + n % 3), "rejected": f"no{n}"} for n in range(30))
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    return write_job(tmp_path, build_tiny_model(tmp_path / "tied", tie_word_embeddings=True))


def test_two_ranks_match_one_process_across_a_pause(job, algorithm, fsdp, nodes):
    divided = [f"fsdp={str(fsdp).lower()}", "nodes=2" if nodes == 2 else "processes=2"]
    cockpit("train", job, *JOBS[algorithm], *divided, "train.steps=9999", "--name", "two", "--detach")
    run = store.find_run("two")
    joined = [subprocess.Popen(command("join", "two", "--node", 1)) for _ in range(1, nodes)]
    wait_for(lambda: run.state().step >= 2 or not run.is_alive())
    os.kill(run.state().pid, signal.SIGTERM)
    wait_for(lambda: not run.is_alive())
    assert (run.state().status, [node.wait(30) for node in joined]) == ("paused", [0] * len(joined)), (
        run.state()
    )
    steps = f"train.steps={run.state().step + 3}"
    cockpit("resume", "two", "nodes=1", "processes=2", steps)
    alone = train_here(job, *JOBS[algorithm], steps)
    for name in ("loss", "grad_norm", "entropy"):
        assert column(run, name) == pytest.approx(column(alone, name), rel=2e-3, abs=1e-5)
    assert show("two")["eval"]["after"] == pytest.approx(read_json(alone.result_file)["after"], rel=2e-3)
    if algorithm == "dpo":
        saved, expected = (AutoModelForCausalLM.from_pretrained(one.model_folder) for one in (run, alone))
        assert saved.config.architectures == ["LlamaForCausalLM"]
        assert saved.lm_head.weight is saved.model.embed_tokens.weight
        torch.testing.assert_close(saved.lm_head.weight, expected.lm_head.weight, atol=1e-3, rtol=0)


def test_a_killed_rank_fails_the_run_and_no_step_is_lost(job):
    Path("gate").write_text("5")
    cockpit("train", job, *JOBS["grpo"], "processes=2", "eval.every=0", "--name", "two", "--detach")
    run = store.find_run("two")
    wait_for(lambda: run.state().step == 4 or not run.is_alive())
    family = psutil.Process(run.state().pid).children(recursive=True)
    assert {c.laddr.ip for process in family for c in process.net_connections("tcp")} == {"127.0.0.1"}
    [worker] = [process for process in family if process.environ().get("LOCAL_RANK") == "1"]
    worker.kill()
    Path("gate").unlink()
    wait_for(lambda: not run.is_alive())
    assert (show("two")["status"], run.checkpoints.last_step()) == ("failed", 4)
    alone = train_here(job, *JOBS["grpo"], "train.steps=4")
    assert column(run, "loss") == pytest.approx(column(alone, "loss"), rel=2e-3, abs=1e-5)


SLOW_DISK = """
import os, pathlib, time

def fsync(file, usual=os.fsync):
    \"\"\"While there is a file called `stall`, the slices of checkpoint 4 do not reach the disk.\"\"\"
    path = os.readlink(f"/proc/self/fd/{file}")
    while "checkpoint-4/" in path and path.endswith(".distcp") and os.path.exists(os.environ["STALL"]):
        time.sleep(0.05)
    usual(file)

os.fsync = fsync
"""


def test_a_sharded_run_that_is_killed_while_saving_resumes_on_three_ranks_and_is_exported(job, monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(SLOW_DISK)
    (stall := Path("stall").absolute()).touch()
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()), prepend=os.pathsep)
    monkeypatch.setenv("STALL", str(stall))
    settings = [*JOBS["sft"], "tuning=full", "train.save_every=2", "eval.every=0", "train.replay=0"]
    settings += ["train.steps=7", "eval.general=false"]
    cockpit("train", job, *settings, "fsdp=true", "processes=2", "--name", "two", "--detach")
    run = store.find_run("two")
    wait_for(lambda: run.state().step >= 5 or not run.is_alive())  # Training has gone on past the save.
    wait_for(lambda: len(list(run.checkpoints.drafts.glob("checkpoint-4/optimizer/*.distcp"))) == 2)
    for process in [leader := psutil.Process(run.state().pid), *leader.children(recursive=True)]:
        process.kill()
    wait_for(lambda: not run.is_alive())
    assert list(run.checkpoints.complete()) == [2]

    stall.unlink()
    cockpit("resume", "two", "processes=3")
    alone = train_here(job, *settings)
    for name in ("loss", "grad_norm"):
        assert column(run, name) == pytest.approx(column(alone, name), rel=1e-4)
    assert show("two")["eval"]["after"] == pytest.approx(read_json(alone.result_file)["after"], rel=1e-4)
    assert len(list(run.checkpoints.folder.glob("checkpoint-7/optimizer/*.distcp"))) == 3
    # This one was written while the next step changed the weights.
    saved, expected = (load_file(one.checkpoints.complete()[6] / "model.safetensors") for one in (run, alone))
    torch.testing.assert_close(saved, expected, atol=2e-4, rtol=0)
    assert "Loaded by transformers" in cockpit("export", "two", "--as", "merged", "--to", "out").stdout
    assert AutoModelForCausalLM.from_pretrained("out").config.architectures == ["LlamaForCausalLM"]
