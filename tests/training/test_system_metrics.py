from types import SimpleNamespace

import pynvml
from support.shell import column

from cockpit.training.system_metrics import SystemMetrics


def test_a_run_on_the_cpu_records_its_load(unbroken):
    assert all(0 <= percent <= 100 for percent in column(unbroken, "system/cpu_percent"))
    assert min(column(unbroken, "system/ram_gib")) > 0


def test_a_gpus_readings_are_averaged_and_one_that_it_lacks_is_left_out(monkeypatch):
    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    loads = iter([20, 100])
    for name, answer in {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByUUID": str,
        "nvmlDeviceGetUtilizationRates": lambda _: SimpleNamespace(gpu=next(loads)),
        "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(used=3 * 2**29),
        "nvmlDeviceGetTemperature": unsupported,
        "nvmlDeviceGetPowerUsage": lambda _: 250_000,
    }.items():
        monkeypatch.setattr(pynvml, name, answer)
    system = SystemMetrics(["GPU-a"])
    system.read()
    assert system.take() == {
        "system/gpu0_percent": 60,
        "system/gpu0_memory_gib": 1.5,
        "system/gpu0_watts": 250,
    }
