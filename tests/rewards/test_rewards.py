from pathlib import Path

import pytest

from cockpit.errors import CockpitError
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.scorer import Scorer
from cockpit.spec.job import Reward


def score(rewards, completions, rows=None):
    rows = [{"prompt": "p"} | row for row in rows or [{}] * len(completions)]
    episodes = [Episode(0, "p", [Turn("p", text, [1], [2], False)]) for text in completions]
    columns = sorted({key for row in rows for key in row} - {"prompt"})
    metrics = Scorer([Reward(**reward) for reward in rewards]).score(episodes, rows, columns, None)
    return episodes, metrics


def own(source):
    Path("mine.py").write_text(source)
    return {"use": f"{Path.cwd()}/mine.py:mine"}


@pytest.mark.parametrize(
    ("reward", "completion", "answer", "expected"),
    [
        ({"use": "exact_match"}, " paris\n", "Paris", 1),
        ({"use": "exact_match", "ignore_case": False}, "paris", "Paris", 0),
        ({"use": "exact_match"}, "Paris or Rome", "Paris", 0),
        ({"use": "exact_match"}, "0", [0, "zero"], 1),
        ({"use": "exact_match"}, "", None, None),
        ({"use": "regex", "pattern": r"^\d+$"}, "12\n", None, 1),
        ({"use": "regex", "pattern": r"^\d+$"}, "a12", None, 0),
        ({"use": "json"}, '{"a": 1}', None, 1),
        ({"use": "json"}, "42", None, 0),
        ({"use": "json"}, '{"a": NaN}', None, 0),
        ({"use": "json", "keys": ["b"]}, '{"a": 1}', None, 0),
        ({"use": "math"}, "3 + 4 is 7, so the answer is 1234.", "2 steps\n#### 1,234", 1),
        ({"use": "math"}, "It is 3", "5 - 8\n#### -3", 0),
        ({"use": "math"}, "#### -3", "5 - 8\n#### -3", 1),
        ({"use": "math"}, r"\boxed{0.5}", r"\frac{1}{2}", 1),
        ({"use": "math"}, "The answer is 0", 0, 1),
        ({"use": "math"}, "no idea", 4, 0),
        ({"use": "length"}, "a " * 25, None, 0.5),
        ({"use": "length"}, "a " * 80, None, 1),
        ({"use": "diversity"}, "a A b c d", None, 0.2),
    ],
)
def test_built_in_rewards(reward, completion, answer, expected):
    [episode], _ = score([reward], [completion], [{"answer": answer}])
    assert episode.reward == expected


def test_the_total_is_weighted_and_each_part_keeps_its_own_name_and_value():
    rewards = [
        {"use": "regex", "pattern": "a", "weight": 2},
        {"use": "regex", "pattern": "b", "weight": -0.5},
    ]
    [episode], _ = score(rewards, ["ab"])
    assert (episode.reward, episode.rewards) == (1.5, {"regex": 1, "regex-2": 1})


def test_a_function_written_for_trl_works():
    reward = own(
        "async def mine(prompts, completions, bonus, log_metric, log_extra, **rest):\n"
        "    log_metric('seen', len(prompts)); log_extra('role', [c[0]['role'] for c in completions])\n"
        "    return [b and len(c[0]['content']) + b for c, b in zip(completions, bonus)]"
    )
    messages = {"prompt": [{"role": "user", "content": "p"}]}
    episodes, metrics = score([reward], ["abc", "d"], [messages | {"bonus": 10}, messages])
    assert [episode.reward for episode in episodes] == [13, None]
    assert (metrics, episodes[0].extra) == ({"seen": 2}, {"role": "assistant"})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "def mine(completions):\n    return [1 / 0]",
            "mine.py:mine raised ZeroDivisionError at mine.py, line 2",
        ),
        ("def mine(completions): return [float('nan')]", "mine.py:mine returned nan for 'x'"),
        ("def mine(completions): return ['1']", "returned '1'"),
        ("def mine(completions): return 1.0", "returned 1.0 for 1 completions"),
        ("def mine(completions): return []", "one number for each"),
        ("def mine(texts): return [1]", "It can take these: prompts, completions"),
        ("def mine(completions): return [completions[0][0]['content']]", "each completion is a string"),
        ("import absent\ndef mine(): ...", "raised ModuleNotFoundError at mine.py, line 1"),
        ("def mine(:", "mine.py, line 1"),
    ],
)
def test_a_faulty_function_is_an_error_that_names_it(source, message):
    with pytest.raises(CockpitError) as caught:
        score([own(source)], ["x"])
    assert message in str(caught.value)
