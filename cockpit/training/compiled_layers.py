"""Compiling the parts of each layer, which fuses the many small kernels between their matrix products."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from cockpit.config.job import Job
from cockpit.models.loading import without_adapter
from cockpit.models.prefix_sharing import SHARING_ARCHITECTURES
from cockpit.text import one_line

_SECONDS_BEFORE_COMPILING = 60
"""Compiling takes about this long, so a run whose updates take less in all would only lose by it."""
_LARGEST_ERROR = 0.1
"""The most that a gradient may differ from the plain one, for its size. It allows for rounding in bf16."""


class CompiledLayers:
    """All layers have the same code, so each kind of part is compiled once. Sampling never uses these."""

    def __init__(self, model: Any, job: Job, note: Callable[[str, str], None]) -> None:
        self._note = note
        self._parts = _parts_of(model) if _may_compile(model, job) else []
        self._compiled: dict[Any, Any] = {}
        self._is_checked = False
        self._seconds_left = 0.0 if job.train.compile else float(_SECONDS_BEFORE_COMPILING)

    def compile_if_due(self, gradient: Callable[[], torch.Tensor]) -> None:
        """Compile, unless the compiled parts disagree with the plain ones about this function's gradient."""
        if self._is_checked or self._seconds_left > 0 or not self._parts:
            return
        self._compiled = {}  # An earlier try may have run out of memory.
        expected = gradient()
        self._compiled = {part: torch.compile(part.forward, dynamic=True) for part in self._parts}
        with self.in_use():
            error = float((gradient() - expected).norm() / expected.norm().clamp(min=1e-30))
        self._is_checked = True
        if not error < _LARGEST_ERROR:
            self._give_up(f"compiled, their gradient differs from the plain one by {error:.0%}")

    @contextmanager
    def in_use(self) -> Iterator[None]:
        began, compiled = time.monotonic(), self._compiled
        for part, forward in compiled.items():
            part.forward = forward
        try:
            yield
        finally:
            for part in compiled:
                del part.forward
            self._seconds_left -= time.monotonic() - began

    def recover(self, error: Exception) -> bool:
        """Stop compiling after a failure, and return whether the work is worth trying again without."""
        if not self._compiled:
            return False
        self._give_up(f"compiling them failed: {one_line(str(error), 160).rstrip('.')}")
        return True

    def _give_up(self, reason: str) -> None:
        self._parts = []
        self._compiled = {}
        self._note("compiled layers", f"The layers are slower than they could be, because {reason}.")


def trained_in_layers(model: Any) -> list[torch.Tensor]:
    return [
        weight for weight in without_adapter(model).get_decoder().layers.parameters() if weight.requires_grad
    ]


def _may_compile(model: Any, job: Job) -> bool:
    """FSDP's ranks would all have to fall back at once, and the others bring kernels of their own."""
    is_wanted = model.device.type == "cuda" if job.train.compile is None else job.train.compile
    has_own_kernels = (
        job.backend == "unsloth" or job.trl.get("use_liger_kernel") or job.trl.get("torch_compile")
    )
    is_known = model.config.get_text_config().model_type in SHARING_ARCHITECTURES
    if not (is_wanted and is_known and trained_in_layers(model)):
        return False
    return not (job.fsdp or has_own_kernels or job.trains_with_noise)


def _parts_of(model: Any) -> list[Any]:
    """Return each layer's norms, attention and feed-forward part. Experts' shapes follow the data."""
    parts = (part for layer in without_adapter(model).get_decoder().layers for part in layer.children())
    return [
        part
        for part in parts
        if "forward" not in vars(part) and not any("experts" in name for name, _ in part.named_modules())
    ]
