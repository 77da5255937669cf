"""Where a job's vLLM is."""

import os
import shutil
import sys
from pathlib import Path

from cockpit.config.job import Job
from cockpit.errors import InputError


def find_vllm(name: str | None = None) -> Path | None:
    """Find the vllm program, first in this venv, which need not be activated."""
    folders = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    return Path(found).absolute() if (found := shutil.which(name or "vllm", path=folders)) else None


def vllm_program(job: Job) -> Path:
    if found := find_vllm(job.rl.vllm_program):
        return found
    if job.rl.vllm_program:
        raise InputError(f"{job.rl.vllm_program} is no program.", key="rl.vllm_program")
    remedy = "Run pip install -e '.[vllm]', or name the vllm of another venv in rl.vllm_program."
    raise InputError("vLLM is not installed.", remedy, key="rl.vllm")


def shares_a_device(job: Job) -> bool:
    return job.rl.vllm == "colocate" and not job.rl.vllm_devices


def vllm_gpu_count(job: Job) -> int:
    """Return how many GPUs hold vLLM's model. One that is sharded for training would not fit on one."""
    return len(job.rl.vllm_devices or (job.devices if job.fsdp else None) or [0])


def server_url(job: Job) -> str:
    host, port = job.trl.get("vllm_server_host", "127.0.0.1"), job.trl.get("vllm_server_port", 8000)
    return str(job.trl.get("vllm_server_base_url") or f"http://{host}:{port}").rstrip("/").removesuffix("/v1")
