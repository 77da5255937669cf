"""The micro-batch changes memory, and never the result."""

import json
from functools import partial
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.shell import column, write_job
from support.trainer import resume_here, train_here
from torch.utils._pytree import tree_map_only

from cockpit.config.pass_costs import PassCosts
from cockpit.models.masking import Tokens
from cockpit.models.prefix_tree import tree_size
from cockpit.training.micro_batches import MicroBatcher

ROWS = st.builds(
    lambda shared, own: [1] * shared + own, st.integers(1, 60), st.lists(st.integers(2, 4), max_size=30)
)
ON_PAIRS = "rewards= rl= data.source=pairs.jsonl train.batch_size=7"


@given(
    st.lists(st.lists(ROWS, min_size=1, max_size=2), min_size=1, max_size=30),
    st.integers(1, 400),
    st.booleans(),
)
def test_every_item_is_in_one_micro_batch_within_the_budget(rows, budget, shares):
    items = [[Tokens(ids, [True] * len(ids)) for ids in item] for item in rows]
    plan = MicroBatcher(budget, None, 32, shares, 0.1).split(items)
    assert sorted(index for batch in plan for index in batch) == list(range(len(items)))
    for batch in (batch for batch in plan if len(batch) > 1):
        own = [ids for index in batch for ids in rows[index]]
        nodes, length = tree_size(own), max(map(len, own))
        assert (nodes if shares else len(own) * length) <= budget or (shares and nodes == length)


@pytest.mark.parametrize(
    "settings",
    [
        f"algorithm=kto {ON_PAIRS}",
        f'algorithm=dpo {ON_PAIRS} trl.loss_type=["sigmoid","sft"]',
        f"algorithm=dpo {ON_PAIRS} trl.loss_type=aot",
        f"algorithm=sft {ON_PAIRS} trl.label_smoothing_factor=0.1",
        "trl.entropy_coef=0.3 trl.top_entropy_quantile=0.5 trl.loss_type=bnpo",
        "trl.loss_type=grpo rl.iterations=2 trl.importance_sampling_level=sequence",
        "algorithm=rloo rl.iterations=2",
    ],
)
def test_one_sequence_at_a_time_gives_the_result_of_the_whole_step(tiny, tmp_path, settings):
    pairs = (
        {"prompt": f"question {n}?", "chosen": "yes" * (1 + n % 3), "rejected": f"no {n}"} for n in range(30)
    )
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    job, common = write_job(tmp_path, tiny), ["train.steps=3", "train.batch_size=16", "eval.examples=0"]
    whole, single = (
        train_here(job, *common, "train.learning_rate=0.003", *settings.split(), size)
        for size in ("train.micro_batch_tokens=9999", "train.micro_batch=1")
    )
    for name in ("loss", "grad_norm", "entropy"):
        assert column(single, name) == pytest.approx(column(whole, name), rel=1e-3, abs=1e-5)


def test_a_resumed_run_keeps_its_budget_on_another_device(tiny, tmp_path, monkeypatch):
    run = train_here(write_job(tmp_path, tiny), "train.steps=1", "eval.examples=0")
    monkeypatch.setattr("cockpit.training.assembly.total_memory", lambda: 2**20)
    fresh = train_here(write_job(tmp_path, tiny), "train.steps=1", "eval.examples=0")
    budgets = [
        one.checkpoints.marker(one.checkpoints.last_step())
        for one in (resume_here(run, "train.steps=2"), fresh)
    ]
    assert [marker["micro_batch_tokens"] for marker in budgets] == [16_384, 256]


def test_a_cpu_takes_half_the_budget_unless_that_repeats_a_shared_prefix():
    batcher = MicroBatcher(1536, None, 576, True, 0.0, prefers_small=True)
    apart, alike = (
        [[Tokens([1] * shared + [n] * own, [True] * (shared + own))] for n in range(2, 18)]
        for shared, own in ((0, 170), (500, 30))
    )
    assert (list(map(len, batcher.split(apart))), len(batcher.split(alike))) == ([4] * 4, 1)


def turns_of(episode, turns, system=40):
    ids = [1] * system + [2 + episode] * (100 * turns)
    return [
        [Tokens.of_exchange(ids[: end - 10], ids[end - 10 : end])] for end in range(140, len(ids) + 1, 100)
    ]


@pytest.mark.parametrize(("budget", "batches"), [(64, 3), (2100, 3), (4300, 2)])
def test_an_episode_is_not_cut_whatever_the_budget(budget, batches):
    items = [item for episode in range(3) for item in turns_of(episode, 20)]
    batcher = MicroBatcher(budget, None, 32, True, 0.1)
    plan = batcher.split(items)
    assert sum(tree_size(items[index][0].ids for index in batch) for batch in plan) == 6000 + 40 * batches
    assert not batcher.shrink(items[:20])


def test_micro_batches_are_made_small_enough_to_recompute_nothing_unless_that_costs_more():
    apart = [[Tokens.of_exchange([row] * 1000, [1] * 1000)] for row in range(8)]
    group = [[Tokens.of_exchange([1] * 8000, [row] * 500)] for row in range(8)]

    def sizes(items, kept_tokens):
        batcher = MicroBatcher(16_384, None, 4096, True, 0.02, costs=PassCosts.on_gpu(4096, kept_tokens))
        return sorted(map(len, batcher.split(items)))

    assert (sizes(apart, 0), sizes(apart, 9000), sizes(apart, 100)) == ([8], [4, 4], [8])
    assert sizes(group, 9000) == [8]  # Cutting it would compute its prompt twice.


def test_compiled_layers_give_the_same_run_and_a_wrong_or_failing_compiler_is_given_up(
    tiny, tmp_path, monkeypatch
):
    def train(compiler):
        monkeypatch.setattr(torch, "compile", compiler)
        settings = "train.steps=3 eval.examples=0 train.learning_rate=0.01 train.gradient_checkpointing=true"
        run = train_here(
            write_job(tmp_path, tiny), *settings.split(), f"train.compile={bool(compiler)}".lower()
        )
        return column(run, "grad_norm"), run.state().notes.get("compiled layers", "")

    def traced(graph, inputs):
        graphs.append(graph)
        return graph.forward

    def failing(*args, **kwargs):
        raise RuntimeError("no compiler")

    def doubling(forward, dynamic):
        return lambda *args, **kwargs: tree_map_only(torch.Tensor, lambda x: 2 * x, forward(*args, **kwargs))

    graphs, usual = [], torch.compile
    torch.compiler.reset()
    plain = pytest.approx(train(None)[0], rel=1e-3)
    assert train(partial(usual, backend=traced)) == (plain, "")
    assert 3 <= len(graphs) < 20
    for compiler, reason in (
        (doubling, "differs from the plain one"),
        (lambda *_, **__: failing, "no compiler"),
    ):
        norms, note = train(compiler)
        assert (norms, reason in note) == (plain, True)
