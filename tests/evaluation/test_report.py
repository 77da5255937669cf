import json
import math
from itertools import cycle
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from support.folders import HOSTILE, stored_run
from support.screen import opened, see
from support.shell import cockpit, column
from support.trainer import train_here

from cockpit.evaluation.report.writing import write_report
from cockpit.training.supervised import SftTrainer
from cockpit.ui.app import Cockpit


async def test_held_out_losses_that_are_not_finite(tiny, monkeypatch):
    Path("rows.csv").write_text("question,answer\n" + "".join(f"case {n},yes\n" for n in range(40)))
    losses = cycle([1.0, math.nan, 2.0, math.inf])
    monkeypatch.setattr(SftTrainer, "held_out_scores", lambda _, examples: [next(losses) for _ in examples])
    run = train_here("sft", f"model={tiny}", "data.source=rows.csv", "train.steps=2", "eval.every=1")
    assert column(run, "eval_loss") == ["nan", "nan"]
    json.loads(cockpit("show", run.name, "--json").stdout, parse_constant=pytest.fail)
    cockpit("compare", run.name)
    episodes = write_report(run).with_name("episodes.md").read_text()
    assert "### Best: loss 1" in episodes
    assert ">>> yes" not in episodes
    async with opened(Cockpit(run)) as pilot:
        await see(pilot, "nan → nan", 5)
        await pilot.press("o")
        await see(pilot, "mean 1.50", 5)


def test_text_stays_text_and_no_folder_is_written_over():
    stored_run("one", worst=f"```\n# <img src=x> {HOSTILE}", task="$\\bad$ <b>|[a](b)")
    cockpit("report", "one", "--to", "out")
    for page in ("summary.md", "episodes.md"):
        html = MarkdownIt().enable("table").render(Path("out", page).read_text())
        assert "&lt;b&gt;|[a](b)" in html
        assert not [tag for tag in ("<img src=x", "<b>", "\x1b") if tag in html]
    assert "is not empty" in cockpit("report", "one", "--to", "out", status=2).stderr
