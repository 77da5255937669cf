"""The self-test passes where cockpit works, and fails where it does not."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
from support.shell import cockpit

from cockpit.generation import sampling
from cockpit.models import branches, logprobs
from cockpit.selftest import numerics, speed, trained_runs
from cockpit.selftest.fixtures import Failed, Fixtures
from cockpit.selftest.runner import CheckResult, fastest

CHECKS = numerics.CHECKS | trained_runs.CHECKS | speed.CHECKS
# Run by every Python process that the test starts.
A_BARE_MACHINE_THAT_CRASHES_ONCE = """
import os, sys

sys.modules.update(dict.fromkeys(["textual", "bitsandbytes"]))
if "cockpit.workers" in sys.orig_argv and sys.orig_argv[-1] == "selftest":
    from cockpit.selftest import numerics

    numerics.CHECKS["precision fp16"] = lambda _: os.abort()
"""


def test_on_a_bare_machine_every_check_runs_though_one_crashes(tmp_path, home, monkeypatch):
    Path("sitecustomize.py").write_text(A_BARE_MACHINE_THAT_CRASHES_ONCE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "no-models"))
    report = json.loads(cockpit("selftest", "--json", status=1).stdout)
    checks = {check["name"]: check for check in report["checks"]}
    assert (report["ok"], list(checks)) == (False, list(CHECKS))
    assert [name for name, check in checks.items() if check["status"] == "failed"] == ["precision fp16"]
    assert sum(check["status"] == "passed" for check in checks.values()) == 20
    assert checks["qlora tuning learns"]["detail"] == "bitsandbytes is not installed"
    assert report["fastest"] == {"backend": "transformers", "sampler": "in-process"}
    assert json.loads((home / "fastest.json").read_text()) == {"CPU": report["fastest"]}
    assert not (home / "runs").exists()


def test_the_fastest_is_not_recommended_if_another_check_of_it_failed():
    speeds = {"in-process": 100, "compiled": 300, "vLLM": 900}
    results = [
        CheckResult(f"sampler speed, {name}", "passed", "", 1, speed) for name, speed in speeds.items()
    ]
    assert fastest(results) == {"sampler": "vLLM"}
    assert fastest([*results, CheckResult("vLLM", "failed", "")]) == {"sampler": "compiled"}


def open_mask(usual):
    return lambda distances, window, dtype: usual(0 * distances, window, dtype)


BREAKAGES = {
    "loss mask": (
        logprobs.LogprobModel,
        "__call__",
        lambda usual: (
            lambda model, rows, **options: usual(
                model, [replace(row, trained=[True] * len(row.ids)) for row in rows], **options
            )
        ),
    ),
    "prefix sharing, llama": (branches, "causal_mask", open_mask),
    "precision fp32": (
        logprobs,
        "_chunk_logprobs",
        lambda usual: lambda *given, **options: usual(*given, **options | {"temperature": 1.0}),
    ),
    "sampler, padded": (
        sampling,
        "draw",
        lambda usual: lambda logits, *rest: usual(1.05 * logits, *rest),
    ),
}


@pytest.mark.parametrize("check", BREAKAGES)
def test_a_broken_mask_or_log_probability_fails_its_check(tmp_path, monkeypatch, check):
    owner, name, broken = BREAKAGES[check]
    monkeypatch.setattr(owner, name, broken(getattr(owner, name)))
    with pytest.raises(Failed, match=r"log-probabilities|the first loss"):
        CHECKS[check](Fixtures(tmp_path))
