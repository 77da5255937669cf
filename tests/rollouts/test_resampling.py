import random
from collections import Counter
from pathlib import Path
from statistics import fmean

import pytest
from support.shell import column, write_job
from support.trainer import resume_here, train_here

from cockpit.config.job import Job
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.resampling import BUDGET, Resampler
from cockpit.rollouts.task import Batch, Draw
from cockpit.runs.digests import digest


class Coins:
    """A task whose problems are solved with fixed chances."""

    key_of = str

    def __init__(self, chances):
        self.chances, self.visits = chances, Counter()

    def draw(self, step):
        problems = [(step * 4 + n) % len(self.chances) for n in range(4)]
        random.Random(step).shuffle(problems)
        return Draw(step, problems, lambda chance: chance.randrange(len(self.chances)), {})

    def play(self, problems, seed):
        self.visits.update(problems)
        chance, turn = random.Random(seed), Turn.written("", "")
        rolls = [(group, p) for group, p in enumerate(problems) for _ in range(8)]
        return Batch([Episode(g, str(p), [turn], float(chance.random() < self.chances[p])) for g, p in rolls])


def batches(task, steps):
    values = {"data": [{"prompts": ["a"]}], "rewards": [{"use": "length"}], "train": {"batch_size": 32}}
    resampler = Resampler(Job(model="none", algorithm="grpo", rl={"resample": True}, **values), task, {})
    for step in range(1, steps + 1):
        resampler.record(batch := resampler.collect(task.draw(step), digest(42, "rollouts", step), task.play))
        yield batch


def test_equal_groups_are_replaced_and_visited_less_while_the_chart_stays_unbiased():
    task = Coins([1.0] * 32 + [0.0] * 8 + [0.3] * 10)
    played = list(batches(task, 600))
    assert all([e.group for e in batch.episodes] == [n // 8 for n in range(32)] for batch in played)
    assert fmean(batch.metrics["frac_reward_zero_std"] for batch in played[50:]) < 0.02
    assert fmean(batch.metrics["reward"] for batch in played) == pytest.approx(fmean(task.chances), abs=0.02)
    assert fmean(e.reward for batch in played for e in batch.episodes) < 0.4
    assert max(task.visits[problem] for problem in range(40)) < 600 * 4 / 50 * 1.7 < task.visits[45] / 2
    assert fmean(batch.metrics["resampled_groups"] for batch in played[50:]) < 6


def test_where_nothing_teaches_the_budget_holds_and_the_step_is_whole():
    task = Coins([0.0] * 3)
    assert [len(batch.episodes) for batch in batches(task, 5)] == [32] * 5
    assert task.visits.total() == 5 * BUDGET * 4


def test_a_prompt_that_begins_to_teach_is_found_again():
    task = Coins([0.0] * 20 + [0.5] * 4)
    played = batches(task, 80)
    for _ in range(40):
        next(played)
    task.chances[3] = 0.5
    assert sum(episode.subject == "3" for batch in played for episode in batch.episodes) > 8 * 15


def test_a_resumed_run_repeats_an_unbroken_one(tiny, tmp_path):
    job = write_job(tmp_path, tiny)
    Path("rewards.py").write_text(
        "def wanted_letter(completions, prompts):\n"
        "    return [len(set(text)) if '2' in prompt else 7 for text, prompt in zip(completions, prompts)]"
    )
    settings = ["rl.resample=true", "rewards.1.weight=0", "train.schedule=constant", "eval.examples=0"]
    unbroken = train_here(job, *settings, "train.steps=8")
    run = resume_here(train_here(job, *settings, "train.steps=4"), "train.steps=8")
    for name in ("reward", "loss", "resampled_groups"):
        assert column(run, name) == column(unbroken, name)
    assert fmean("2" in episode["subject"] for episode in run.rollouts.read()) > 0.9
    assert not (run.model_folder / "resampling.json").exists()
