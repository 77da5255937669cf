import json
import os
import shutil
from importlib import metadata
from pathlib import Path

import pytest
from support.shell import cockpit

from cockpit.config.devices import GIB, Gpu
from cockpit.preflight import doctor
from cockpit.preflight.doctor import Level


def test_it_reports_the_machine_and_never_the_token(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_verySecret")
    Path("file").touch()
    monkeypatch.setenv("COCKPIT_HOME", "file/home")
    done = cockpit("doctor", "--json", status=1)
    checks = {check["subject"]: check for check in json.loads(done.stdout)["checks"]}
    assert checks["CPU"]["found"].endswith("torch can use it")
    assert checks["trl"] == {"subject": "trl", "level": "ok", "found": metadata.version("trl"), "remedy": ""}
    assert checks["disk for runs"]["level"] == "problem"
    assert checks["Hub login"]["found"] == "a token is stored"
    assert "llama.cpp converter" in checks
    assert "verySecret" not in done.stdout + done.stderr


def test_a_gpu_that_torch_cannot_use_is_a_problem_and_a_runs_gpu_is_left_alone(tmp_path, monkeypatch):
    Path("torch.py").write_text("raise RuntimeError('The NVIDIA driver is too old')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(doctor, "driver_cuda_version", lambda: (99, 0))
    monkeypatch.setattr(doctor, "visible_gpus", lambda: [Gpu(name, "T4", GIB, 0) for name in "ab"])
    monkeypatch.setattr(doctor, "gpus_in_use", lambda: {"b"})
    _, free, taken, *_ = doctor.devices()
    assert free.level is Level.PROBLEM and free.found.endswith("driver is too old")
    assert taken.level is Level.OK and taken.found.endswith("a run is using it")


def test_an_old_driver_and_a_missing_compiler_are_named(monkeypatch):
    monkeypatch.setattr(doctor, "driver_cuda_version", lambda: (11, 8))
    assert doctor.driver().found.startswith("runs CUDA up to 11.8, but this torch is built for")
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    assert (doctor.compiler().level, doctor.compiler().found) == (Level.PROBLEM, "none is installed")


def test_versions_are_held_against_the_requirements(monkeypatch):
    required = ["torch>=2", "trl==0.1", "absent-library", "ruff==0.1; extra == 'dev'"]
    monkeypatch.setattr(metadata, "requires", lambda _: required)
    levels = {finding.subject: finding.level for finding in doctor.libraries()}
    assert levels == {"torch": "ok", "trl": "problem", "absent-library": "problem"}


@pytest.mark.parametrize(("free", "level"), [(0.5, "problem"), (5, "note"), (50, "ok")])
def test_disk_space_is_judged_before_the_folder_exists(home, monkeypatch, free, level):
    usage = shutil.disk_usage(".")._replace(free=free * GIB)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert doctor.disk("disk", home, "COCKPIT_HOME").level == level
    assert not home.exists()
