"""Counts of full-size models on the stand-in card. Two layers do where a count does not depend on depth."""

import pytest
from support import card

EIGHT = {"model": "Qwen3-8B"}
EPISODES = {"rows": 2, "group": 2, "prompt": 1400, "answer": 200, "observation": 1400, "turns": 20}


@pytest.fixture
def measure(card_variables, tmp_path):
    return lambda *cases: list(card.full_size(card_variables, tmp_path, cases))


def test_the_sampler_fills_the_card_and_keeps_a_shared_prompt_once(measure):
    crowd, shared, episode = measure(
        ("at_once", EIGHT | {"rows": 512, "prompt": 300, "answer": 2048}),
        ("token", EIGHT | {"rows": 64, "group": 64, "prompt": 2000, "answer": 32, "layers": 2}),
        ("episode_read", EIGHT | {"turns": 20, "answer": 8, "observation": 1592}),
    )
    assert (crowd["first"], crowd["last"] >= 150) == (512, True)
    assert 0.95 < crowd["estimate"] / crowd["peak"] < 1.25
    assert shared["pages"] == 2000 // 256 + 64  # Each row has the prompt's end in the page that it writes to.
    assert (shared["syncs"], "paged" in shared["parts"]) == (1, True)
    assert episode["tokens"] == episode["longest"] - 1


def test_an_update_computes_what_is_shared_once_and_within_the_estimate(measure):
    shallow, group = {"algorithm": "grpo", "layers": 2}, {"rows": 8, "prompt": 8000, "answer": 500}
    sinks = {"model": "gpt-oss-20b", "algorithm": "sft", "shape": {"rows": 1, "prompt": 4000, "answer": 4000}}
    episodes, completions, gpt_oss = results = measure(
        ("update", EIGHT | shallow | {"shape": EPISODES, "rl": {"generations": 2, "compile": False}}),
        ("update", EIGHT | shallow | {"shape": group, "rl": {"compile": False}}),
        ("update", sinks | {"train": {"gradient_checkpointing": True}}),
    )
    assert 1.9 * 32_000 < episodes["tokens"] < 2 * 32_000
    assert 11_900 < completions["tokens"] < 12_000
    assert gpt_oss["peak"] < 46
    assert [0.95 < found["estimate"] / found["peak"] < 1.25 for found in results] == [True] * 3
