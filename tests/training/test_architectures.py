"""Mixtures of experts and hybrids learn with every kind of trainer."""

import json
from pathlib import Path

import pytest
from safetensors.torch import load_file
from support.shell import column, write_job
from support.tiny import build_tiny_model
from support.trainer import train_here

EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
LINEAR = {
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
MODELS = {
    "qwen3_moe": EXPERTS,
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen3_next": EXPERTS
    | LINEAR
    | {"layer_types": ["linear_attention", "full_attention"], "shared_expert_intermediate_size": 16},
}


@pytest.mark.parametrize("architecture", MODELS)
def test_grpo_raises_the_reward_and_adapts_no_router_or_expert(tmp_path, architecture):
    model = build_tiny_model(tmp_path / "model", architecture=architecture, **MODELS[architecture])
    run = train_here(
        write_job(tmp_path, model), "train.steps=10", "train.schedule=constant", "eval.examples=0"
    )
    assert column(run, "reward")[-1] > column(run, "reward")[0] + 0.15
    assert min(column(run, "aux_loss")) > 0
    names = load_file(run.model_folder / "adapter_model.safetensors")
    assert [name for name in names if {"experts", "gate", "router"} & set(name.split("."))] == []


def test_a_model_whose_layers_differ_learns(tmp_path):
    sizes = {"global_head_dim": 16, "hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 64}
    layers = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 4, "pad_token_id": 0}
    model = build_tiny_model(tmp_path / "model", architecture="gemma4_text", **sizes, **layers)
    settings = ["algorithm=sft", "rewards=", "rl=", "data.columns.completion=letter", "eval.examples=0"]
    losses = column(train_here(write_job(tmp_path, model), *settings), "loss")
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize("algorithm", ["sft", "dpo", "kto", "grpo"])
def test_the_routers_loss_has_the_weight_that_is_asked_for(tmp_path, algorithm):
    job = write_job(tmp_path, build_tiny_model(tmp_path / "model", architecture="qwen3_moe", **EXPERTS))
    Path("pairs.jsonl").write_text(json.dumps({"prompt": "why", "chosen": "yes", "rejected": "no"}))
    settings = [f"algorithm={algorithm}", "train.steps=1", "train.batch_size=8"]
    settings += [] if algorithm == "grpo" else ["rewards=", "rl=", "data.source=pairs.jsonl"]
    without, weighted = (
        train_here(job, *settings, f"trl.router_aux_loss_coef={weight}") for weight in (0, 2)
    )
    added = column(weighted, "loss")[0] - column(without, "loss")[0]
    assert added == pytest.approx(2 * column(weighted, "aux_loss")[0], rel=1e-3)
