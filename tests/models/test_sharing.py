"""Packed and padded passes against the plainest computation: one sequence at a time."""

import random

import pytest
import torch
from support.architectures import model_of
from support.tiny import random_model

from cockpit.models import branches, logprobs
from cockpit.models.logprobs import LogprobModel
from cockpit.models.masking import Tokens
from cockpit.models.prefix_sharing import SHARING_ARCHITECTURES, PrefixSharing, why_not_shared

CPU = torch.device("cpu")


@pytest.fixture
def model(architecture, request):
    return model_of(architecture, request)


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
    monkeypatch.setattr(branches, "_MASKED_QUERIES", 9)
    monkeypatch.setattr(branches, "_PAIRS_IN_A_CALL", {"cpu": 2000})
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


def test_sharing_is_refused_where_it_would_not_be_exact():
    factors = {"short_factor": [1.0] * 4, "long_factor": [2.0] * 4, "original_max_position_embeddings": 64}
    config = random_model(rope_parameters={"rope_type": "longrope", "rope_theta": 1e4} | factors).config
    assert (why_not_shared(config, 64), "position encoding" in why_not_shared(config, 65)) == (None, True)
    assert "architecture" in why_not_shared(random_model("gpt2").config, 8)
