import pytest

from cockpit.spec import devices
from cockpit.spec.devices import GIB, Gpu, choose_gpu
from cockpit.spec.jobfile import load_job
from cockpit.spec.presets import detect_preset, resolve


def card(name, gib, used=0, uuid="GPU-0"):
    return Gpu(uuid, name, int(gib * GIB), used * GIB)


@pytest.mark.parametrize(
    ("gpu", "preset"),
    [
        (None, "cpu"),
        (card("Tesla T4", 15), "t4"),
        (card("NVIDIA A10G", 22.5), "a10g"),
        (card("NVIDIA GeForce RTX 4090", 24), "rtx4090"),
        (card("NVIDIA A100-SXM4-40GB", 40), "a100-large"),
        (card("NVIDIA A100 80GB PCIe", 80), "a100"),
        (card("NVIDIA H100 80GB HBM3", 79.6), "h100"),
        (card("NVIDIA L40S", 45), "a100-large"),
        (card("NVIDIA GeForce RTX 3060", 12), "t4"),
    ],
)
def test_presets_are_detected(gpu, preset):
    assert detect_preset(gpu) == preset


def test_the_command_line_wins_over_a_preset_table_which_wins_over_the_job():
    tables = ["presets.t4.train.batch_size=4", "presets.t4.train.steps=7"]
    job = resolve(load_job("prompts", [*tables, "train.steps=3"]), card("Tesla T4", 15))
    assert (job.train.batch_size, job.train.steps, job.train.micro_batch) == (4, 3, 1)
    assert resolve(load_job("prompts", tables), None).train.batch_size == 8


def test_devices_count_within_the_visible_ones_and_avoid_live_runs(monkeypatch):
    installed = [card("A", 24, used, f"GPU-{n}") for n, used in enumerate([0, 20, 0, 3])]
    monkeypatch.setattr(devices, "_installed_gpus", lambda: installed)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1,GPU-2")
    assert choose_gpu([0], set()).uuid == "GPU-3"
    assert choose_gpu(None, set()).uuid == "GPU-2"
    assert choose_gpu(None, {"GPU-2"}).uuid == "GPU-3"
    assert choose_gpu(None, {"GPU-1", "GPU-2", "GPU-3"}).uuid == "GPU-3", "one to wait for"
