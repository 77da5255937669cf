"""What the self-test found right and fastest on this machine, which Launch offers for new jobs."""

from pathlib import Path
from typing import Any

from cockpit.config.job import Job
from cockpit.files import read_json, write_json
from cockpit.home import home

SETTINGS: dict[str, dict[str, dict[str, Any]]] = {
    "backend": {"transformers": {}, "Unsloth": {"backend": "unsloth"}},
    "sampler": {"in-process": {"rl.compile": False}, "compiled": {}, "vLLM": {"rl.vllm": "colocate"}},
}
"""What each choice sets in a job on a GPU."""


def remember_fastest(device: str, fastest: dict[str, str]) -> None:
    """By the name of the device, since machines may share a home."""
    write_json(_file(), (read_json(_file()) or {}) | {device: fastest})


def offer_for(job: Job, device: str) -> dict[str, Any]:
    """The keys to set. None is offered that the job has chosen for itself, or could not take."""
    fastest = (read_json(_file()) or {}).get(device, {})
    if not job.is_rl:
        may_change = job.backend == "auto" and job.tuning != "full" and job.world_size == 1
        return SETTINGS["backend"].get(fastest.get("backend"), {}) if may_change else {}
    offer = SETTINGS["sampler"].get(fastest.get("sampler"), {})
    is_open = job.rl.vllm is None and job.rl.compile is None and not job.fsdp
    is_possible = job.tuning != "qlora" if "rl.vllm" in offer else device != "CPU"
    return offer if is_open and is_possible else {}


def _file() -> Path:
    return home() / "fastest.json"
