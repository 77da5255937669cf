"""The device and number format that this process computes in."""

import os
import resource
import sys
from typing import Any

import psutil
import torch

from cockpit.errors import CockpitError

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
_OVERFLOW_FP16 = ("gemma3", "gemma4", "gpt_oss", "qwen3_5", "qwen3_moe", "glm4_moe")

# On new GPUs torch prefers cuDNN's attention, which builds a plan for each new shape. Ours all differ.
torch.backends.cuda.enable_cudnn_sdp(False)


def device() -> torch.device:
    """Return this process's device. The launcher has hidden every GPU but the chosen ones."""
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if os.environ.get("CUDA_VISIBLE_DEVICES"):
        raise CockpitError(
            f"There is a GPU, but torch {torch.__version__} cannot use it.",
            'Run cockpit doctor. To use the CPU, set CUDA_VISIBLE_DEVICES="", or preset = "cpu" in a job.',
        )
    return torch.device("cpu")


def choose_precision(config: Any, asked: str = "auto") -> str:
    on_gpu = device().type == "cuda"
    has_bf16 = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    if asked == "auto":
        if has_bf16:
            return "bf16"
        return "fp16" if on_gpu and not overflows_fp16(config) else "fp32"
    if (asked == "fp16" and not on_gpu) or (asked == "bf16" and on_gpu and not has_bf16):
        raise CockpitError(f"This device cannot train in {asked}.", "Set train.precision to auto.")
    return asked


def overflows_fp16(config: Any) -> bool:
    return config.model_type.startswith(_OVERFLOW_FP16)


def autocast(precision: str, keeps_weights: bool = True) -> torch.autocast:
    dtype = None if precision == "fp32" else DTYPES[precision]
    return torch.autocast(device().type, dtype, enabled=dtype is not None, cache_enabled=keeps_weights)


def total_memory() -> int:
    """Return the bytes of memory that the GPU has, or else the machine."""
    if device().type == "cuda":
        return torch.cuda.get_device_properties(device()).total_memory
    return psutil.virtual_memory().total


def free_bytes() -> int:
    """Return the bytes that this process could still have on the GPU, or else of the machine's memory."""
    if device().type == "cuda":
        return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return psutil.virtual_memory().available


def peak_memory() -> int:
    """Return the most bytes that have been held on the GPU, or else by this process."""
    if device().type == "cuda":
        return torch.cuda.max_memory_reserved()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def to_device(values: Any, place: torch.device, dtype: torch.dtype = torch.long) -> torch.Tensor:
    """Copy values to the device, without waiting for it to finish its work."""
    return torch.as_tensor(values, dtype=dtype).to(place, non_blocking=True)
