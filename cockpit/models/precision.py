"""The device and number format that this process computes in."""

import resource
import sys

import torch

from cockpit.errors import CockpitError

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


def device() -> torch.device:
    """The launcher has hidden every GPU but the chosen one."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def choose_precision(asked: str = "auto") -> str:
    on_gpu = device().type == "cuda"
    has_bf16 = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    if asked == "auto":
        return "bf16" if has_bf16 else "fp16" if on_gpu else "fp32"
    if (asked == "fp16" and not on_gpu) or (asked == "bf16" and on_gpu and not has_bf16):
        raise CockpitError(f"This device cannot train in {asked}.", "Set train.precision to auto.")
    return asked


def autocast(precision: str) -> torch.autocast:
    dtype = None if precision == "fp32" else DTYPES[precision]
    return torch.autocast(device().type, dtype, enabled=dtype is not None)


def peak_memory() -> int:
    """In bytes, of the GPU or else of this process."""
    if device().type == "cuda":
        return torch.cuda.max_memory_reserved()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
