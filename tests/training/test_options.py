"""Pushing, remote code and vLLM: nothing happens unless the job asks."""

import json
import shutil
from copy import deepcopy
from pathlib import Path

import torch
from support.hub import stand_in_hub
from support.shell import column, write_job
from support.trainer import train_here

from cockpit.generation.sampling import Sampling, generate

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


def test_grpo_learns_from_an_engine_that_only_sees_the_weights_sent_to_it(tiny, tmp_path, monkeypatch):
    """vLLM needs a GPU, so a stand-in takes the place of TRL's wrapper around it."""
    syncs = []

    class Engine:
        def __init__(self, model, temperature, max_completion_length, generation_kwargs, **_):
            self.generation_kwargs = generation_kwargs
            self.trained, self.settings = model, (max_completion_length, temperature)

        def sync_weights(self):
            syncs.append(deepcopy(self.trained).eval())
            self.trained.get_decoder().layers[0].mlp.up_proj.weight.data *= 1.01  # as unmerging rounds it

        @torch.no_grad()
        def generate(self, prompts, images, num_generations, profiler):
            sampling = Sampling(*self.settings, self.generation_kwargs["stop_token_ids"])
            said = generate(syncs[-1], prompts, sampling, share=True)
            return prompts, [c.ids for c in said], [[[score] for score in c.logprobs] for c in said], None

    monkeypatch.setattr("trl.generation.vllm_generation.VLLMGeneration", Engine)
    monkeypatch.setattr("cockpit.preflight.check.find_spec", lambda name: name)
    run = train_here(
        write_job(tmp_path, tiny), "rl.vllm=colocate", "train.steps=10", "train.schedule=constant"
    )
    assert len(syncs) == 10
    assert torch.equal(*(model.get_decoder().layers[0].mlp.up_proj.weight for model in (syncs[0], syncs[-1])))
    assert max(column(run, "sampler_mismatch")) < 1e-4
    assert column(run, "reward")[0] < 0.1 < 0.25 < column(run, "reward")[-1]
