"""The in-process engine against the plainest computation: one sequence at a time, with no cache."""

import random
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model
from support.architectures import model_of
from support.tiny import random_model
from support.trainer import logprobs
from torch.utils._python_dispatch import TorchDispatchMode

from cockpit.generation import continuous, prefill
from cockpit.generation.decoding import HYBRID_ARCHITECTURES
from cockpit.generation.engine import Engine, EngineOptions
from cockpit.generation.generator import Request, Sampling
from cockpit.generation.in_process import InProcessGenerator, complete
from cockpit.generation.merged import ScratchModel, with_update
from cockpit.models.prefix_sharing import SHARING_ARCHITECTURES

ENDLESS = Sampling(8, 0.7, (999,))


def requests(lengths=(1, 5, 14)):
    """Prompts that begin alike, with several requests each, which end at different times."""
    draw = random.Random(0)
    system = draw.choices(range(7, 40), k=20)
    prompts = [system + draw.choices(range(7, 40), k=count) for count in (5, 9, 0)] + [[8, 9], [8]]
    return [
        Request(prompt, Sampling(length, 0.7, (2, 11)), draw.getrandbits(64))
        for prompt in prompts
        for length in lengths
    ]


def sampled(model, asked, **options):
    return complete(InProcessGenerator(Engine(model, EngineOptions(**options))), asked)


@torch.no_grad()
def assert_plain(model, asked, completions):
    for request, completion in zip(asked, completions, strict=True):
        trained = [False] * len(request.prompt) + [True] * len(completion.ids)
        expected = logprobs(model, request.prompt + completion.ids, trained, request.sampling.temperature)
        assert completion.logprobs == pytest.approx(expected.tolist(), abs=2e-4)


def adapted(**sizes):
    config = LoraConfig(target_modules="all-linear", init_lora_weights=False)
    return get_peft_model(random_model(**sizes), config).eval()


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.count = self.syncs = self.largest_new = 0
        self.written = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        self.count += 1
        self.written |= {result.dtype} if "index_copy_" in str(operator) else set()
        self.syncs += any(word in str(operator) for word in ("_local_scalar_dense", "nonzero", "is_nonzero"))
        if isinstance(result, torch.Tensor) and not (operator.is_view or operator._schema.is_mutable):
            self.largest_new = max(self.largest_new, result.numel())
        return result


@pytest.mark.parametrize("architecture", SHARING_ARCHITECTURES + HYBRID_ARCHITECTURES)
def test_requests_that_join_and_leave_get_their_own_log_probabilities(architecture, request, monkeypatch):
    monkeypatch.setattr(prefill, "_MOST_TOKENS", {"cpu": 17})
    monkeypatch.setattr(continuous, "PAGE_TOKENS", {False: 4})
    model, asked = model_of(architecture, request), requests()
    assert_plain(model, asked, sampled(model, asked, most_requests=7))


def test_a_request_draws_the_same_alone_in_any_batch_and_padded():
    model, asked = random_model(), requests()
    alone = [sampled(model, [one])[0].ids for one in asked]
    for options in ({}, {"most_requests": 4}, {"cache_tokens": 130}, {"is_continuous": False}):
        assert [completion.ids for completion in sampled(model, asked, **options)] == alone
    assert len({tuple(ids[:3]) for ids in alone}) > 10
    assert {
        ids[-1] for ids, one in zip(alone, asked, strict=True) if len(ids) < one.sampling.max_new_tokens
    } == {11}


def test_greedy_answers_of_a_merged_copy_are_those_of_transformers():
    model, prompt = adapted(), requests()[0].prompt
    expected = model.generate(input_ids=torch.tensor([prompt]), max_new_tokens=40, min_new_tokens=40)
    asked = [Request(prompt, ENDLESS), Request(prompt, Sampling(40, 0, (999,), banned_ids=(2,)))]
    assert sampled(model, asked, merges=True)[1].ids == expected[0, len(prompt) :].tolist()


@pytest.mark.parametrize("filters", [{}, {"top_k": 3}])
def test_samples_follow_the_distribution_that_the_loss_assumes(filters):
    model, prompt = random_model(), list(range(7, 17))
    asked = [Request(prompt, Sampling(1, 0.6, (2,), **filters), seed) for seed in range(4000)]
    expected = (model(torch.tensor([prompt])).logits[0, -1] / 0.6).softmax(-1)
    expected = expected * (expected >= expected.topk(filters.get("top_k", len(expected))).values[-1])
    drawn = torch.tensor([one.ids[0] for one in sampled(model, asked, most_requests=4000)])
    seen = torch.bincount(drawn, minlength=len(expected)) / 4000
    assert (seen - expected / expected.sum()).abs().max() < 0.025


def test_a_short_request_overtakes_a_long_one_and_finished_rows_cost_nothing():
    model, rows = random_model(), []
    model.register_forward_pre_hook(
        lambda _, __, given: rows.append(given["input_ids"].size(0)), with_kwargs=True
    )
    generator = InProcessGenerator(Engine(model, EngineOptions()))
    with generator.serving(3):
        long, first = generator.submit(
            [Request([7, 8], replace(ENDLESS, max_new_tokens=60)), Request([9, 9], ENDLESS)]
        )
        generator.wait([first])
        [second] = generator.submit([Request([7, 8, 9], ENDLESS)])
        generator.wait([second, long])
        assert (second.result(0).version, long.done()) == (3, False)
    # One pass reads the first two prompts. The third is in the cache already.
    assert (len(long.result(0).ids), sum(rows)) == (60, 1 + 60 + 8 + 8)


def test_a_token_takes_few_operators_and_one_sync(monkeypatch):
    model, syncs = adapted(num_hidden_layers=8), []
    asked = [Request([7 + n] * 300, replace(ENDLESS, max_new_tokens=19), n) for n in range(8)]
    engine = Engine(model, EngineOptions(merges=True))
    engine.advance(dict(enumerate(asked)))
    monkeypatch.setattr(
        torch.Tensor, "tolist", lambda t, usual=torch.Tensor.tolist: syncs.append(1) or usual(t)
    )
    with Operators() as ours:
        engine.advance({})
    assert len(syncs) + ours.syncs == 8
    assert ours.largest_new < 1.1 * 8 * 300 * 16  # One layer's keys are gathered, and not for each head.
    ids = torch.tensor([one.prompt for one in asked])
    with Operators() as plain:
        model.generate(input_ids=ids, max_new_tokens=8, min_new_tokens=8, do_sample=True)
    assert ours.count < 0.6 * plain.count


def test_a_merged_copy_follows_the_adapter_and_never_touches_the_weights():
    model, asked = adapted(), requests()
    generator = InProcessGenerator(Engine(model, EngineOptions(merges=True)))
    for _ in range(2):
        assert_plain(model, asked, complete(generator, asked))
        for parameter in filter(lambda parameter: parameter.requires_grad, model.parameters()):
            parameter.data *= 1.5
    before = {name: weight.clone() for name, weight in model.bfloat16().state_dict().items()}
    ScratchModel(model, torch.bfloat16, merges=True).refresh()
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


@pytest.fixture
def graphs(monkeypatch):
    """Each graph that is traced. It is run as it is, since building kernels would take a minute."""
    traced, usual = [], torch.compile
    torch.compiler.reset()

    def backend(graph, inputs):
        traced.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda step, **more: usual(step, backend=backend, **more))
    return traced


@pytest.mark.parametrize("architecture", ["qwen3", "llama"])
def test_the_compiled_step_is_one_graph_whatever_the_rows_and_lengths(architecture, graphs, request):
    model = get_peft_model(model_of(architecture, request), LoraConfig(target_modules=["q_proj"])).eval()
    notes, options = (
        [],
        EngineOptions(merges=True, compiles=True, cache_tokens=8192),
    )
    generator = InProcessGenerator(Engine(model, options, lambda *note: notes.append(note)))
    for asked in (
        requests(),
        [Request([9] * 250, ENDLESS)],
        [Request([n] * 600, ENDLESS) for n in range(7, 12)],
    ):
        assert_plain(model, asked, complete(generator, asked))
    assert (len(graphs), notes) == (1, [])


@pytest.mark.parametrize(
    ("broken", "said"),
    [
        (lambda step: lambda *given: -step(*given), "differs from the plain pass"),
        (lambda step: 1 / 0, "failed"),
    ],
)
def test_a_compiled_step_that_fails_or_disagrees_is_given_up(monkeypatch, broken, said):
    monkeypatch.setattr(torch, "compile", lambda step, **_: broken(step))
    model, notes, asked = random_model(), {}, requests()
    engine = Engine(model, EngineOptions(compiles=True, cache_tokens=8192), notes.__setitem__)
    assert_plain(model, asked, complete(InProcessGenerator(engine), asked))
    assert said in notes["compile"]


def test_a_small_update_survives_merging_in_bf16():
    layer = adapted(hidden_size=512).get_submodule("base_model.model.model.layers.0.mlp.up_proj")
    layer.base_layer.bfloat16()
    layer.lora_B["default"].weight.data *= 1e-3
    delta = layer.get_delta_weight("default")
    kept = with_update(layer.weight, delta).bfloat16().float() - layer.weight
    assert ((kept * delta).sum() / delta.square().sum()).item() == pytest.approx(1, abs=0.15)


def test_in_full_tuning_the_cache_is_in_the_precision_of_the_job():
    model = random_model()
    engine = Engine(model, EngineOptions("bf16", merges=True))
    with Operators() as operators:
        completions = complete(InProcessGenerator(engine), requests()[:3])
    assert operators.written == {torch.bfloat16}
    assert completions[0].logprobs == pytest.approx(sampled(model, requests()[:1])[0].logprobs, abs=0.1)


def test_out_of_memory_gives_up_the_copy_and_then_shrinks_the_cache_and_draws_the_same():
    model, asked, notes = adapted(), requests((14, 14, 14))[:9], []
    expected = [completion.ids for completion in sampled(model, asked)]

    def limit(_, __, given):
        if len(given["input_ids"]) > 3:
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.get_base_model().model.register_forward_pre_hook(limit, with_kwargs=True)
    engine = Engine(model, EngineOptions(merges=True), lambda _, note: notes.append(note))
    assert [completion.ids for completion in complete(InProcessGenerator(engine), asked)] == expected
    assert ("copy" in notes[0], "cache now holds" in notes[1]) == (True, True)


def tokens_read(model):
    counts = []
    model.get_input_embeddings().register_forward_hook(lambda _, ids, __: counts.append(ids[0].numel()))
    return counts


def test_a_shared_prompt_is_read_and_kept_once():
    model, prompt = random_model(), random.Random(0).choices(range(7, 40), k=1601)
    read, engine = tokens_read(model), Engine(model, EngineOptions())
    engine.advance({n: Request(prompt, replace(ENDLESS, max_new_tokens=12), n) for n in range(64)})
    assert 1600 < sum(read) <= 1600 + 8 * 64
    assert 100 + 32 < engine._batch._pages.in_use <= 100 + 64  # pages of 16, and one of its own for each row


def test_each_turn_of_an_episode_reads_only_what_is_new():
    model, chance, histories = random_model(), random.Random(0), [[7], [7], [8]]
    read, generator = tokens_read(model), InProcessGenerator(Engine(model, EngineOptions()))
    with generator.serving(0):
        for turn in range(10):
            asked = [Request(past + chance.choices(range(7, 40), k=37), ENDLESS, turn) for past in histories]
            for future in (futures := generator.submit(asked)):
                generator.wait([future])
            said = [future.result() for future in futures]
            histories = [one.prompt + reply.ids for one, reply in zip(asked, said, strict=True)]
    assert sum(read) <= sum(map(len, histories))
    assert_plain(model, asked, said)


@pytest.mark.parametrize("architecture", ["llama", "lfm2"])
def test_more_requests_run_while_they_are_short_and_those_that_make_room_draw_the_same(
    architecture, request, monkeypatch
):
    monkeypatch.setattr(continuous, "_TOKENS_AHEAD", 4)
    model, rows = model_of(architecture, request), []
    asked = [Request([7 + n // 3, 8, 9], replace(ENDLESS, max_new_tokens=90), n) for n in range(12)]
    roomy = [completion.ids for completion in sampled(model, asked)]
    model.register_forward_pre_hook(
        lambda _, __, given: rows.append(len(given["input_ids"])), with_kwargs=True
    )
    engine = Engine(model, EngineOptions(cache_tokens=320))
    completions, most_pages = {}, 0
    while len(completions) < len(asked):
        completions |= engine.advance({} if rows else dict(enumerate(asked)))
        most_pages = max(most_pages, engine._batch._pages.count)
    assert [completions[n].ids for n in range(12)] == roomy
    assert (max(rows) > 8, most_pages) == (True, 320 // 16)


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.lists(st.integers(7, 8), min_size=2, max_size=24), st.integers(1, 20)), max_size=12
    ),
    st.integers(8, 160),
    st.integers(1, 40),
    st.booleans(),
)
def test_any_prompts_in_any_cache_get_their_own_log_probabilities(drawn, cache_tokens, chunk, in_pieces):
    model = random_model()
    asked = [Request(prompt, Sampling(n, 0.3, ()), seed) for seed, (prompt, n) in enumerate(drawn * 2)]
    with (
        patch.multiple(continuous, PAGE_TOKENS={False: 4}, _TOKENS_AHEAD=1),
        patch.object(prefill, "_MOST_TOKENS", {"cpu": chunk}),
    ):
        assert_plain(
            model, asked, sampled(model, asked, cache_tokens=cache_tokens, reads_in_pieces=in_pieces)
        )
