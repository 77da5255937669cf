"""What is written for vLLM, and the checks on what it samples. Our own sampler plays its part."""

import shutil
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from support.tiny import build_tiny_model
from transformers import AutoModelForCausalLM

from cockpit.config.jobfile import load_job
from cockpit.errors import CockpitError, InputError
from cockpit.files import read_json, write_json
from cockpit.generation.engine import Engine, EngineOptions
from cockpit.generation.in_process import InProcessGenerator, complete
from cockpit.models.chat_format import ChatFormat
from cockpit.models.loading import load
from cockpit.runs.weights import Weights
from cockpit.training import weight_files
from cockpit.training.sent_weights import SentWeights
from cockpit.training.vllm_policy import require_sendable

IDS = torch.arange(7, 30)[None]
EXPERTS = {"architecture": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 2}


def adapted(folder, in_4_bits=False, **options):
    chat = ChatFormat.load(folder)
    base = load(Weights(str(folder)), folder, chat, in_4_bits=in_4_bits)
    model = get_peft_model(base, LoraConfig(**{"target_modules": "all-linear"} | options)).eval()
    return model, SentWeights(model, chat, "fp32")


@pytest.mark.parametrize(
    ("sizes", "in_4_bits"),
    [({"tie_word_embeddings": True}, False), (EXPERTS, False), ({}, True), ({}, "saved so")],
)
def test_weights_that_are_written_in_pieces_compute_the_same(tmp_path, monkeypatch, sizes, in_4_bits):
    monkeypatch.setattr(weight_files, "_NUMBERS_IN_A_FILE", 1000)
    folder = build_tiny_model(tmp_path / "base", **sizes)
    names = set(load_file(folder / "model.safetensors"))
    if in_4_bits == "saved so":
        load(Weights(str(folder)), folder, chat := ChatFormat.load(folder), in_4_bits=True).save_pretrained(
            "small"
        )
        chat.save(folder := tmp_path / "small")
    model, weights = adapted(
        folder, bool(in_4_bits), target_modules=["q_proj", "o_proj"], init_lora_weights=False
    )
    weights.save_whole(Path("whole"))
    weights.save_base(Path("start"))
    whole, start = (AutoModelForCausalLM.from_pretrained(name)(IDS).logits for name in ("whole", "start"))
    torch.testing.assert_close(whole, model(IDS).logits, atol=1e-4, rtol=0)
    with model.disable_adapter():
        torch.testing.assert_close(start, model(IDS).logits, atol=1e-4, rtol=0)
    files = [load_file(file).keys() for file in Path("whole").glob("*.safetensors")]
    assert len(files) > 2 and set().union(*files) == names


@pytest.mark.parametrize("ignored", [None, "_proj", "down_proj", "layers.1."])
def test_a_sampler_that_skips_layers_of_a_new_adapter_is_caught(tiny, ignored):
    model, weights = adapted(tiny)

    def send_and_sample(request):
        weights.save_adapter(Path("sent"))
        served = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny), "sent")
        for name, parameter in served.named_parameters():
            if ignored and ignored in name and "lora_B" in name:
                parameter.data.zero_()
        return complete(InProcessGenerator(Engine(served, EngineOptions())), [request])[0]

    weights.verify(send_and_sample)  # A new adapter is zero, so this check cannot tell.
    if ignored:
        with pytest.raises(CockpitError, match="vLLM ignores this adapter"):
            weights.verify_adapter(send_and_sample)
    else:
        weights.verify_adapter(send_and_sample)
    assert not any(one.any() for name, one in model.named_parameters() if "lora_B" in name)


def test_vllm_is_refused_a_number_of_gpus_that_does_not_divide_the_heads(tiny):
    job = load_job("prompts", ["rl.vllm=colocate", "rl.vllm_device=[1,2,3]"])
    with pytest.raises(InputError, match="attention heads among 3 GPUs"):
        require_sendable(job, adapted(tiny)[0], has_own_embeddings=False)


def test_a_model_with_code_of_its_own_is_written_with_it(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "custom")
    (folder / "own.py").write_text(
        "from transformers import LlamaForCausalLM\nclass Own(LlamaForCausalLM): ..."
    )
    config = read_json(folder / "config.json") | {"auto_map": {"AutoModelForCausalLM": "own.Own"}}
    write_json(folder / "config.json", config)
    chat = ChatFormat.load(folder, None, True)
    SentWeights(load(Weights(str(folder)), folder, chat), chat, "fp32").save_whole(Path("whole"))
    assert type(AutoModelForCausalLM.from_pretrained("whole", trust_remote_code=True)).__name__ == "Own"
