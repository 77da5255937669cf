import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.inference import here
from support.shell import cockpit

from cockpit import api
from cockpit.errors import InputError


def contents(run):
    return {file: file.read_bytes() for file in run.folder.glob("*.*")}


@pytest.mark.parametrize("names_rows", [True, False])
def test_the_same_rewards_change_nothing(unbroken, names_rows):
    if not names_rows:  # as in runs of 0.2.0
        records = [{k: v for k, v in record.items() if k != "row"} for record in unbroken.rollouts.read()]
        unbroken.rollouts.path.unlink()
        unbroken.rollouts.append(records)
    found, notes = here(api.rescore, "unbroken")
    assert (found["episodes"], found["changed"], found["reordered_groups"], notes) == (30 * 32, 0, 0, [])


def test_a_reversed_reward_flips_every_group_that_had_a_ranking_and_the_run_is_untouched(unbroken):
    Path("new.py").write_text(
        "import sys\n"
        "def fewer(completions, letter, completion_ids):\n"
        "    assert 'torch' not in sys.modules and all(completion_ids)\n"
        "    return [-text.count(wanted) / 6 for text, wanted in zip(completions, letter)]\n"
    )
    before, changes = contents(unbroken), ["rewards.0.use=new.py:fewer", "rewards.1.weight=-0.25"]
    found = json.loads(cockpit("rescore", "unbroken", *changes, "--json").stdout)
    assert found["flipped_groups"] == found["groups"] - found["equal_groups"][0] > 0
    assert found["after"] == pytest.approx(-found["before"])
    flip = found["flips"][0]
    assert flip["now_better"]["completion"].count("a") < flip["now_worse"]["completion"].count("a")
    assert contents(unbroken) == before
    with pytest.raises(InputError, match="does not change the rewards"):
        api.rescore("unbroken", ["train.steps=2"])


def test_the_api_imports_no_torch():
    code = "import sys, cockpit.api, cockpit.inference.request; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
