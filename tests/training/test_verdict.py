"""What sft, dpo and kto say of their answers: accuracy, rivals, regressions and forgetting."""

import json
import random
from pathlib import Path

import pytest
from support import tickets
from support.shell import cockpit, column, write_job
from support.trainer import conducted, train_here

from cockpit.files import read_json
from cockpit.runs.examples import example_lists
from cockpit.runs.result import BAG_OF_WORDS, CONSTANT, FEW_SHOT, is_fit, verdict
from cockpit.runs.state import Status
from cockpit.training import selection


def test_a_classifier_is_scored_by_its_answers_beside_its_rivals(classifier):
    result, after = read_json(classifier.result_file), read_json(classifier.evaluation_file("after"))
    counts = {name: one["examples"] for name, one in result["answers"]["classes"].items()}
    assert (result["score"], result["examples"], result["before"]) == ("accuracy", 60, 0)
    assert result["answers"]["matrix"] == {name: {name: n} for name, n in counts.items()} | {
        "rare": {"bill": counts["rare"]}
    }
    assert result["after"] == 1 - counts["rare"] / 60 == column_at_end(classifier, "eval_accuracy")
    assert result["after_interval"][0] < result["after"] < result["after_interval"][1]
    assert result["trivial"][CONSTANT]["score"] == counts["bill"] / 60
    assert column_at_end(classifier, "eval_loss") < 0.5
    wrong = example_lists(classifier)["wrong"]
    assert [(one.after["expected"], one.after["given"]) for one in wrong] == [("rare", "bill")] * counts[
        "rare"
    ]
    assert (result["wrong"], result["fixed"], result["broken"]) == (len(wrong), 60 - len(wrong), 0)
    assert verdict(result).startswith(f"The model is better than before, but {BAG_OF_WORDS} does as well")
    assert [result["trivial"][rival]["beaten"] for rival in (CONSTANT, FEW_SHOT)] == [True, True]
    assert "It never answers rare." in verdict(result)
    assert not is_fit(result)

    shown = read_json(classifier.evaluation_file("rivals"))[FEW_SHOT][0]["turns"][0]["prompt"]
    assert all(f"<assistant>{name}<end>" in shown for name in counts)
    assert [record["subject"] for record in after if f">{record['subject']}<" in shown] == [
        after[0]["subject"]
    ]


def column_at_end(run, name):
    return run.metrics.last()[name]


def test_a_model_that_answers_everything_with_a_label_has_forgotten(tiny):
    rows = [row | {"Queue": row["Queue"][0]} for row in tickets.rows(100)]
    result = read_json(train_here(tickets.job(tiny, rows, eval={"general": True})).result_file)
    general = result["general"]
    assert (general["prompts"], general["changed"], general["drift"] > 1) == (24, 24, True)
    assert "It has forgotten how to answer general prompts: it answers" in verdict(result)


def test_the_command_prints_the_matrix_and_the_wrong_rows(classifier):
    shown = cockpit("result", "triage").stdout
    assert "true↓ given→  bill  ship  user  rare  recall  prec." in shown
    first = json.loads(cockpit("result", "triage", "--list", "wrong").stdout.splitlines()[0])
    assert (first["expected"], first["after"]) == ("rare", {"answer": "bill", "score": 0})


def test_scoring_again_gives_the_same_result(classifier):
    result = read_json(classifier.result_file)
    assert read_json(conducted(classifier, "finished", Status.FINISHED).result_file) == result


def test_shuffled_labels_do_no_better_than_a_constant(tiny):
    rows = tickets.rows(300)
    queues = random.Random(0).sample([row["Queue"] for row in rows], 300)
    run = train_here(tickets.job(tiny, [row | {"Queue": q} for row, q in zip(rows, queues, strict=True)]))
    assert "but it does no better than a constant" in verdict(read_json(run.result_file))


def test_a_model_that_has_not_moved_has_forgotten_nothing_and_loss_can_be_asked_for(tiny):
    job = tickets.job(tiny, tickets.rows(40), eval={"general": True, "score": "loss"})
    result = read_json(train_here(job | {"train": {"steps": 1, "learning_rate": 1e-9}}).result_file)
    assert (result["score"], result["trivial"], "answers" in result) == ("loss", {}, False)
    assert (result["general"]["losses"], result["general"]["drift"]) == ([], pytest.approx(0, abs=1e-4))


@pytest.mark.parametrize("algorithm", ["dpo", "kto"])
def test_any_reward_scores_the_answers_of_a_preference_run_and_gets_its_columns(tiny, algorithm):
    rows = [{"prompt": f"say {n}", "chosen": "aaaa", "rejected": "bcde", "Letter": "a"} for n in range(40)]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("r.py").write_text("def share(completion, Letter):\n    return completion.count(Letter) / 4\n")
    Path("job.toml").write_text(
        f'model = "{tiny}"\nalgorithm = "{algorithm}"\n[[data]]\nsource = "rows.jsonl"'
    )
    settings = ["train.steps=5", "train.learning_rate=0.02", "eval.max_new_tokens=4", "preference.beta=0.02"]
    run = train_here("job.toml", "eval.rewards.use=r.py:share", *settings)
    result, after = read_json(run.result_file), read_json(run.evaluation_file("after"))
    assert (result["score"], result["trivial"][CONSTANT]["score"]) == ("reward", 1)
    assert [record["reward"] for record in after] == [
        e["turns"][0]["completion"].count("a") / 4 for e in after
    ]
    assert result["after"] > result["before"] + 0.3
    assert column_at_end(run, "eval_preference") > 0.5
    assert not any("Letter" in note for note in run.state().notes.values())


def test_rl_can_be_scored_by_other_rewards_than_it_trains_on(tiny, tmp_path):
    job = write_job(tmp_path, tiny)
    run = train_here(job, "train.steps=1", "eval.rewards.use=regex", "eval.rewards.pattern=^")
    assert (read_json(run.result_file)["before"], column(run, "reward")[0] < 0.5) == (1, True)


def test_the_best_checkpoint_is_chosen_on_other_rows_and_time_limits_only_that(tiny, monkeypatch):
    monkeypatch.setattr(selection, "_SECONDS_ALWAYS_ALLOWED", 0)
    run = train_here(tickets.job(tiny, tickets.rows(700), steps=15))
    scored = [record["step"] for record in run.metrics.read() if "eval_accuracy" in record]
    assert (scored, "skipped" in run.state().notes["scoring"]) == ([5, 15], True)
    merits = [run.checkpoints.marker(step)["merit"][1] * 52 for step in (5, 15)]
    assert merits == pytest.approx(list(map(round, merits)))  # of 52 rows, where the verdict has 105
    assert (read_json(run.result_file)["examples"], merits[1] > 0) == (105, True)
