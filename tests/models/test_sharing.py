"""Packed and padded passes against the plainest computation: one sequence at a time."""

import random

import pytest
import torch
from support.tiny import random_model
from transformers import AutoModelForImageTextToText

from cockpit.generation.sampling import Completion, Sampling, generate, generate_padded
from cockpit.models import logprobs
from cockpit.models.logprobs import LogprobModel
from cockpit.models.masking import Tokens
from cockpit.models.prefix_sharing import SHARING_ARCHITECTURES, PrefixSharing, why_not_shared

CPU = torch.device("cpu")
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
ROUTED = {"n_routed_experts": 4, "first_k_dense_replace": 1, "n_group": 1, "topk_group": 1} | EXPERTS
# Shorter than the samples. Where layers have types, one slides.
SLIDING = {"sliding_window": 7}
MIXED = SLIDING | {"layer_types": ["sliding_attention", "full_attention"]}
OPTIONS = {
    **dict.fromkeys(["mistral", "ministral3", "phi3", "starcoder2"], SLIDING),
    **dict.fromkeys(["ministral", "gemma2", "gemma3_text", "olmo3", "cohere2"], MIXED),
    **dict.fromkeys(["qwen2", "qwen3", "smollm3"], MIXED | {"use_sliding_window": True}),
    "mixtral": SLIDING | {"num_local_experts": 4},
    "qwen2_moe": MIXED | EXPERTS | {"use_sliding_window": True, "shared_expert_intermediate_size": 16},
    "qwen3_moe": SLIDING | EXPERTS | {"use_sliding_window": True},
    "gpt_oss": MIXED | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "glm4_moe": ROUTED,
    "deepseek_v3": ROUTED | {"num_key_value_heads": 4, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8},
    "granite": {"logits_scaling": 3.0},
    "gemma4_text": SLIDING
    | {"num_hidden_layers": 4, "layer_types": MIXED["layer_types"] * 2, "num_kv_shared_layers": 2}
    | {
        "pad_token_id": 0,
        "global_head_dim": 8,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": 64,
    },
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}


@pytest.fixture
def model(architecture, request):
    if architecture == "qwen3_vl_text":
        return AutoModelForImageTextToText.from_pretrained(request.getfixturevalue("tiny_vision"))
    return random_model(architecture, **OPTIONS.get(architecture, {}))


def samples():
    draw = random.Random(0)

    def tokens(count):
        return [draw.randrange(7, 40) for _ in range(count)]

    system = tokens(20)
    prompts = [system + tokens(5), system + tokens(9), system, tokens(3)]
    made = [(prompt, tokens(length)) for prompt in prompts for length in (1, 4, 6)]
    next_turn = ([*made[1][0], *made[1][1], *tokens(3)], tokens(2))
    return [
        Tokens(ids, [False] * len(ids)).with_answer(answer) for ids, answer in [*made, made[2], next_turn]
    ]


def gradient(model, loss):
    parts = torch.autograd.grad(loss, list(model.parameters()), allow_unused=True, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def plain_logprobs(model, rows):
    found = []
    for row in rows:
        logits = model(torch.tensor([row.ids])).logits[0, :-1] / 0.7
        found.append(logits.log_softmax(-1)[range(len(logits)), row.ids[1:]][torch.tensor(row.trained[1:])])
    return torch.nn.utils.rnn.pad_sequence(found, True)


def rows_seen(model):
    seen = []
    model.get_input_embeddings().register_forward_hook(lambda _, ids, __: seen.append(len(ids[0])))
    return seen


@pytest.mark.parametrize("architecture", [*SHARING_ARCHITECTURES, "gpt2", "lfm2"])
def test_logprobs_and_gradients(model, architecture, monkeypatch):
    monkeypatch.setattr(logprobs, "_LOGITS_PER_CHUNK", 10 * model.config.get_text_config().vocab_size)
    rows, can_share = samples(), why_not_shared(model.config, 99) is None
    weights, expected = torch.arange(len(rows))[:, None], plain_logprobs(model, rows)
    wanted = gradient(model, (weights * expected).sum())
    PrefixSharing(model, packs=can_share)
    score, seen = LogprobModel(model, CPU), rows_seen(model)
    for checkpointing in (False, True):
        if checkpointing and architecture != "gpt2":  # which has dropout
            model.gradient_checkpointing_enable()
            model.train()
        found = score(rows, 0.7).logprobs
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
        assert (gradient(model, (weights * found).sum()) - wanted).norm() / wanted.norm() < 1e-4
    assert (can_share, set(seen)) == (
        (True, {1}) if architecture in SHARING_ARCHITECTURES else (False, {len(rows)})
    )


def test_a_model_that_does_more_to_its_logits_is_asked_for_all():
    model = random_model()
    plain = model.forward

    def forward(input_ids, logits_to_keep=0, **others):
        output = plain(input_ids, logits_to_keep=logits_to_keep, **others)
        output.logits = output.logits.sin()
        return output

    model.forward = forward
    found = LogprobModel(model, CPU)(samples(), 0.7).logprobs
    torch.testing.assert_close(found, plain_logprobs(model, samples()), atol=1e-4, rtol=0)


def test_what_is_kept_for_the_backward_pass_does_not_grow_with_the_vocabulary():
    model, kept = random_model(vocab_size=40_000).requires_grad_(False), []
    model.model.norm.requires_grad_(True)
    score, answer = LogprobModel(model, CPU), Tokens([1], [False]).with_answer([9] * 1800)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()) or t, lambda t: t):
        score([answer])
    assert 0 < sum(kept) < 1800 * 40_000 / 20


@pytest.mark.parametrize("architecture", ["qwen3_moe", "gpt_oss"])
def test_the_routers_loss_counts_each_row_though_prefixes_are_shared(model):
    apart = LogprobModel(model, CPU)(samples(), aux_loss=True).aux_loss
    PrefixSharing(model, packs=True)
    torch.testing.assert_close(LogprobModel(model, CPU)(samples(), aux_loss=True).aux_loss, apart)


@pytest.mark.parametrize("architecture", SHARING_ARCHITECTURES)
def test_greedy_generation_is_the_same_packed_padded_and_alone(model, monkeypatch):
    monkeypatch.setattr("cockpit.generation.sampling._PREFILL_CHUNK", 7)
    prompts = [row.ids[: row.trained.index(True)] for row in samples()[::2]]
    stop = generate_padded(model, prompts[:1], Sampling(3, 0, [2]))[0].ids[-1]
    sampling = Sampling(6, 0, [2, stop])
    alone = [generate_padded(model, [prompt], sampling)[0] for prompt in prompts]
    assert alone[0].ids[-1] == stop
    expected = [Completion(one.ids, pytest.approx(one.logprobs, abs=1e-4)) for one in alone]
    assert generate_padded(model, prompts, sampling) == expected
    monkeypatch.delattr("cockpit.generation.sampling.generate_padded")
    assert generate(model, prompts, sampling, share=True) == expected


@pytest.mark.parametrize("share", [True, False])
def test_samples_follow_the_distribution_that_the_loss_assumes(share):
    model, prompt = random_model(), list(range(7, 17))
    torch.manual_seed(0)
    drawn = generate(model, [prompt] * 4000, Sampling(1, 0.6, [2]), share)
    expected = (model(torch.tensor([prompt])).logits[0, -1] / 0.6).softmax(-1)
    seen = torch.bincount(torch.tensor([one.ids[0] for one in drawn]), minlength=len(expected)) / 4000
    assert (seen - expected).abs().max() < 0.025


def test_sharing_is_refused_where_it_would_not_be_exact():
    factors = {"short_factor": [1.0] * 4, "long_factor": [2.0] * 4, "original_max_position_embeddings": 64}
    config = random_model(rope_parameters={"rope_type": "longrope", "rope_theta": 1e4} | factors).config
    assert (why_not_shared(config, 64), "position encoding" in why_not_shared(config, 65)) == (None, True)
    assert "architecture" in why_not_shared(random_model("gpt2").config, 8)
