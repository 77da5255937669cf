"""Pushing and remote code: nothing happens unless the job asks."""

import json
import shutil
from pathlib import Path

from support.hub import stand_in_hub
from support.shell import column, write_job
from support.trainer import train_here

SHORT = ["train.steps=4", "train.save_every=2", "eval.examples=0"]


def test_a_push_is_private_at_each_save_and_never_costs_the_run(tiny, tmp_path):
    job = write_job(tmp_path, tiny)
    with stand_in_hub() as hub:
        train_here(job, *SHORT)
        assert hub.repos == {}
        run = train_here(job, *SHORT, "hub.repo=me/agent", "hub.when=save")
        repo = hub.repos["me/agent"]
        assert (repo.private, repo.messages) == (True, ["Step 2", "Step 4"])
        assert (
            repo.files["adapter_model.safetensors"]
            == (run.model_folder / "adapter_model.safetensors").read_bytes()
        )
        assert "optimizer.pt" not in repo.files
        repo.private = False
        refused = train_here(job, *SHORT, "hub.repo=me/agent")
    assert "was not pushed" in refused.state().notes["hub"]
    assert (refused.model_folder / "adapter_model.safetensors").is_file()


def test_remote_code_runs_only_when_the_job_says_so(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    model = Path(shutil.copytree(tiny, tmp_path / "custom"))
    (model / "own.py").write_text(
        "from transformers import LlamaConfig, LlamaForCausalLM\nopen('ran', 'w').close()\n"
        "class Config(LlamaConfig):\n    model_type = 'own'\n"
        "class Model(LlamaForCausalLM):\n    config_class = Config\n"
    )
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    (model / "config.json").write_text(json.dumps(json.loads((model / "config.json").read_text()) | own))
    job = write_job(tmp_path, model)
    assert "trust_remote_code = true" in train_here(job, *SHORT, status="failed").state().error
    assert not Path("ran").exists()
    assert column(train_here(job, *SHORT, "trust_remote_code=true"), "step") == [1, 2, 3, 4]
