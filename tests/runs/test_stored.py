"""Runs as earlier releases left them. Never change one: add a folder for each new format."""

import json
import shutil
from pathlib import Path

import pytest
from support.shell import cockpit, column, show
from support.trainer import fork_here, replaying, resume_here

from cockpit.runs import store
from cockpit.runs.folder import FORMAT

STORED = Path(__file__).parent.parent / "stored"


@pytest.mark.parametrize("name", [f"format-{number}" for number in range(1, FORMAT + 1)])
def test_a_stored_run_opens_whole_and_goes_on_as_its_own_release_did(name):
    shutil.copytree(STORED / name, store.runs_folder() / name)
    run, losses = store.find_run(name), json.loads((STORED / f"{name}-losses.json").read_text())
    assert [show(name)[key] for key in ("status", "step", "total_steps")] == ["paused", 3, 6]
    for kind in ("metrics", "rollouts"):
        assert cockpit(kind, name).stdout == (STORED / name / f"{kind}.jsonl").read_text()
    with replaying(2 * json.loads((STORED / f"{name}-completions.json").read_text())):
        both = fork_here(run, 3), resume_here(run)
    for continued in both:
        assert column(continued, "loss") == pytest.approx(losses, abs=1e-4)
        assert show(continued.name)["eval"]["examples"] == 4
