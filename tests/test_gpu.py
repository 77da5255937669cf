"""What only a GPU can show. Run with `make test-gpu`."""

import json
from importlib.util import find_spec

import pytest
from support.shell import cockpit, column, show, write_job

from cockpit.config.devices import visible_gpus
from cockpit.runs import store

pytestmark = pytest.mark.gpu
SFT = ["algorithm=sft", "rewards=", "rl=", "data.columns.completion=letter"]


@pytest.fixture(autouse=True)
def gpus(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert visible_gpus(), "no GPU was found"
    return visible_gpus()


@pytest.mark.parametrize("algorithm", [[], SFT], ids=["grpo", "sft"])
@pytest.mark.parametrize(
    "setting",
    [
        "tuning=lora",
        "tuning=qlora",
        "tuning=full",
        "train.precision=fp16",
        "backend=unsloth",
        "devices=[0,1]",
    ],
)
def test_it_learns_on_a_gpu(tiny, tmp_path, gpus, algorithm, setting):
    if ("unsloth" in setting and not find_spec("unsloth")) or ("devices" in setting and len(gpus) < 2):
        pytest.skip(f"this machine cannot do {setting}")
    cockpit("train", write_job(tmp_path, tiny), *algorithm, setting, "--name", "run")
    run = store.find_run("run")
    assert json.loads((run.folder / "versions.json").read_text())[0]["device"] != "cpu"
    assert show("run")["eval"]["verdict"] == "better"
    assert "nan" not in column(run, "loss")
    assert cockpit("chat", "run", "--prompt", "question 1?", "--temperature", 0).stdout.startswith("a")
