"""What a verdict says beyond its score: chrF, a judge's win rate, and the rows to look at."""

import json
from pathlib import Path

import pytest
from sacrebleu import sentence_chrf
from support import tickets
from support.openai_server import openai_server
from support.shell import cockpit
from support.trainer import train_here

from cockpit.files import read_json
from cockpit.runs.examples import example_lists, suspects_in
from cockpit.runs.result import NEAREST, is_fit, result_lines


def write_rows(name, rows):
    Path(name).write_text("\n".join(map(json.dumps, rows)))
    return str(Path(name).absolute())


def described(number, *endings):
    word = ("soup", "fish", "rice")[number % 3]
    return [
        {"prompt": f"{word} {number}", "completion": f"we do have a lot of {word} to eat in here {ending}"}
        for ending in endings
    ]


def test_free_text_gets_chrf_against_all_references_and_a_rival_that_wins_is_named(tiny):
    train = write_rows("train.jsonl", [row for n in range(30) for row in described(n, "now")])
    test = write_rows(
        "test.jsonl", [row for n in range(50, 70) for row in described(n, "all day", "now", "too")]
    )
    job = {"model": str(tiny), "algorithm": "sft", "data": [{"source": train}], "eval": {"source": test}}
    run = train_here(job | {"train": {"steps": 8, "learning_rate": 0.02}})
    result, worst = read_json(run.result_file), example_lists(run)["worst"]
    assert result["score"] == "loss" and result["verdict"] == "better" and len(worst) == 20
    assert result["chrf"]["trivial"][NEAREST]["score"] == 1
    for example in worst:
        rows = described(int(example.after["subject"].split()[1]), "all day", "now", "too")
        chrf = sentence_chrf(example.after["given"], [row["completion"] for row in rows]).score / 100
        assert example.after["reward"] == pytest.approx(chrf)
        line = Path(test).read_text().splitlines()[int(example.after["place"].split()[-1]) - 1]
        assert json.loads(line)["completion"] == example.after["expected"]
    assert worst[0].after["reward"] == min(example.after["reward"] for example in worst)
    verdict, figures = result_lines(result)
    assert f"{NEAREST} has a higher chrF (1.00)" in verdict.split(". ")[0] and not is_fit(result)
    assert f"chrF (20): {result['chrf']['before']:.2f} → {result['chrf']['after']:.2f}" in figures


@pytest.mark.parametrize(
    ("score", "rate"),
    [
        (lambda reply, place: 10 * reply.count("a") // max(len(reply), 1), 1.0),
        (lambda reply, place: 10 - 10 * reply.count("a") // max(len(reply), 1), 0.0),
        (lambda reply, place: 9 if place == 1 else 2, 0.5),
    ],
    ids=["likes it", "dislikes it", "likes the first"],
)
def test_a_judge_gives_dpo_a_win_rate_that_its_liking_for_a_position_cannot_move(tiny, score, rate):
    def reply(request):
        replies = json.loads(request["messages"][1]["content"])["replies"]
        return json.dumps([{"id": one["id"], "score": score(one["reply"], one["id"])} for one in replies])

    pairs = [{"prompt": f"say {n}", "chosen": "aaaaaaaa", "rejected": "bcdefgh"} for n in range(60)]
    job = {"model": str(tiny), "algorithm": "dpo", "data": [{"source": write_rows("pairs.jsonl", pairs)}]}
    job |= {"train": {"steps": 12, "learning_rate": 0.02}, "trl": {"loss_type": ["sigmoid", "sft"]}}
    with openai_server(reply) as judge:
        rewards = [{"use": "judge", "url": judge.url, "rubric": "More of a."}]
        run = train_here(job | {"eval": {"rewards": rewards, "every": 0, "max_new_tokens": 8}})
    result = read_json(run.result_file)
    assert (result["wins"]["rate"], result["wins"]["examples"]) == (rate, 12)
    assert ("prefers those of the start" in result_lines(result)[0]) == (rate == 0)


@pytest.mark.parametrize(
    ("more", "trl"), [({}, {}), ({"micro_batch": 5}, {"loss_type": "nll", "pad_to_multiple_of": 8})]
)
def test_flipped_labels_lead_the_suspects_with_their_lines(tiny, more, trl):
    rows = [row for row in tickets.rows(200) if row["Queue"] != "rare"]
    for row in rows[5::20]:
        row["Queue"] = "user" if row["Queue"] == "bill" else "bill"
    job = tickets.job(tiny, rows, steps=50, eval={"examples": 0}, trl=trl)
    job["train"] |= more
    run = train_here(job)
    flipped = {f"{Path('tickets.csv').absolute()}, line {n + 2}": rows[n] for n in range(5, len(rows), 20)}
    top = suspects_in(run)[: len(flipped)]
    assert {one["place"]: one["expected"] for one in top} == {at: row["Queue"] for at, row in flipped.items()}
    if not more:
        listed = cockpit("result", run.name, "--list", "suspect").stdout.splitlines()
        assert list(map(json.loads, listed)) == suspects_in(run)
