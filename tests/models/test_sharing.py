"""Packed and padded passes against the plainest computation: one sequence at a time."""

import random

import pytest
import torch
from support.tiny import random_model

from cockpit.models import generation
from cockpit.models.generation import Sampling, generate, generate_padded
from cockpit.models.logprobs import Sample, completion_logprobs, micro_batches
from cockpit.models.prefix_tree import SHARING_ARCHITECTURES, tree_size, why_not_shared

# Shorter than the samples. Mistral's layers all slide; of the others', one does.
_MIXED = {"sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]}
WINDOWS = {
    "mistral": {"sliding_window": 7},
    "qwen2": _MIXED | {"use_sliding_window": True},
    "qwen3": _MIXED | {"use_sliding_window": True},
    "gemma2": _MIXED,
    "gemma3_text": _MIXED,
}
MODELS = [*((name, {}) for name in SHARING_ARCHITECTURES), *WINDOWS.items()]


def samples():
    draw = random.Random(0)

    def tokens(count):
        return [draw.randrange(7, 40) for _ in range(count)]

    system = tokens(20)
    prompts = [system + tokens(5), system + tokens(9), system, tokens(3)]
    made = [Sample(prompt, tokens(length)) for prompt in prompts for length in (1, 4, 6)]
    next_turn = Sample(made[1].prompt + made[1].completion + tokens(3), tokens(2))
    return [*made, made[2], next_turn]


def test_an_architecture_without_sharing_takes_the_padded_path():
    test_logprobs_and_gradients("gpt2", {}, packed=False, checkpointing=False)


def gradient(model, loss):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(model.parameters()))])


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize(("architecture", "config"), MODELS)
def test_logprobs_and_gradients(architecture, config, packed, checkpointing):
    model, rows = random_model(architecture, **config), samples()
    expected = []
    for row in rows:
        logits = model(torch.tensor([row.prompt + row.completion])).logits[0, len(row.prompt) - 1 : -1]
        expected.append((logits / 0.7).log_softmax(-1)[range(len(logits)), row.completion])
    wanted = gradient(model, sum(n * values.sum() for n, values in enumerate(expected)))
    if checkpointing:
        model.gradient_checkpointing_enable()
        model.train()
    found, _ = completion_logprobs(model, rows, 0.7, packed)
    torch.testing.assert_close(found, torch.nn.utils.rnn.pad_sequence(expected, True), atol=1e-4, rtol=0)
    got = gradient(model, (torch.arange(len(rows))[:, None] * found).sum())
    assert (got - wanted).norm() / wanted.norm() < 1e-4


@pytest.mark.parametrize(("architecture", "config"), MODELS)
def test_greedy_generation_is_the_same_packed_padded_and_alone(architecture, config, monkeypatch):
    monkeypatch.setattr(generation, "_PREFILL_CHUNK", 7)
    model, prompts = random_model(architecture, **config), [row.prompt for row in samples()]
    stop = generate_padded(model, prompts[:1], Sampling(3, 0, [2]))[0][-1]
    sampling = Sampling(8, 0, [2, stop])
    alone = [generate_padded(model, [prompt], sampling)[0] for prompt in prompts]
    assert alone[0][-1] == stop
    assert generate_padded(model, prompts, sampling) == alone
    monkeypatch.delattr(generation, "generate_padded")
    assert generate(model, prompts, sampling, share=True) == alone


@pytest.mark.parametrize("share", [True, False])
def test_samples_follow_the_distribution_that_the_loss_assumes(share):
    model, prompt = random_model(), list(range(7, 17))
    torch.manual_seed(0)
    drawn = generate(model, [prompt] * 4000, Sampling(1, 0.6, [2]), share)
    expected = (model(torch.tensor([prompt])).logits[0, -1] / 0.6).softmax(-1)
    seen = torch.bincount(torch.tensor(drawn)[:, 0], minlength=len(expected)) / 4000
    assert (seen - expected).abs().max() < 0.025


def test_sharing_is_refused_where_it_would_not_be_exact():
    stretching = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 10000.0}
    assert "position encoding" in why_not_shared(random_model(rope_parameters=stretching).config)
    assert "architecture" in why_not_shared(random_model("gpt2").config)
    assert why_not_shared(random_model("mistral", sliding_window=8).config) is None


@pytest.mark.parametrize("size", [1, 2, 5])
def test_passes_cover_every_sample_once_within_the_micro_batch(size):
    rows = samples()
    passes = micro_batches(rows, size, 32, share=True)
    assert sorted(index for indices, _ in passes for index in indices) == list(range(len(rows)))
    longest = max(len(row.context) for row in rows)
    assert all(
        packed and tree_size(rows[i].context for i in some) <= size * longest for some, packed in passes
    )
