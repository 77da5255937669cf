"""The micro-batch changes memory, and never the result."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.shell import column, write_job
from support.trainer import resume_here, train_here

from cockpit.models.masking import Tokens
from cockpit.models.prefix_sharing import is_worth_packing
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
        is_packed = shares and is_worth_packing(nodes, len(own), length, 32)
        assert (nodes if is_packed else len(own) * length) <= budget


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
