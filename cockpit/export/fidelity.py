"""How much of what training changed an export keeps, measured in log-probabilities."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch.overrides import TorchFunctionMode

from cockpit.errors import CockpitError
from cockpit.export.merging import unmerged_model
from cockpit.export.on_disk import WeightsOnDisk
from cockpit.export.source import ExportSource
from cockpit.imports import free_memory
from cockpit.models.download import fetch
from cockpit.runs.weights import start_of

_TOKENS = 256


@dataclass(frozen=True)
class TrainedChange:
    """The log-probabilities of the compared prompts and answers, at the run's start and as it was trained."""

    source: ExportSource
    start: torch.Tensor
    tuned: torch.Tensor

    @classmethod
    def of(cls, source: ExportSource, scratch: Path) -> Self | None:
        """Measure the change, or return None if the model that the run started from is no longer there."""

        def under(base: Path, adapter: Path | None) -> torch.Tensor:
            free_memory()
            with WeightsOnDisk(scratch) as disk:
                return _logprobs(unmerged_model(source, base, adapter, disk), source)

        start = start_of(source.run)
        if source.base_has_changed and not source.weights.adapter:
            return None
        try:
            base = fetch(start, lambda _: None)
        except CockpitError:
            return None
        return cls(source, under(base, start.adapter), under(source.base, source.weights.adapter))

    def kept_by(self, model: Any) -> float:
        """Return 1 minus the export's error as a share of the change, so noise counts as much as loss."""
        change = float((self.tuned - self.start).norm())
        error = float((_logprobs(model, self.source) - self.tuned).norm())
        return 0.0 if not math.isfinite(error) else max(1 - error / change, 0.0) if change else 1.0


class _InFloat32(TorchFunctionMode):
    """This mode widens each weight as it is used, since 16-bit arithmetic would drown a small change."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        def widened(value: Any) -> Any:
            is_narrow = isinstance(value, torch.Tensor) and value.dtype in (torch.float16, torch.bfloat16)
            return value.float() if is_narrow else value

        return func(*map(widened, args), **{name: widened(value) for name, value in (kwargs or {}).items()})


@torch.no_grad()
def _logprobs(model: Any, source: ExportSource) -> torch.Tensor:
    found = []
    for example in source.examples:
        ids = torch.tensor([*source.chat.encode(example.prompt), *example.answer][-_TOKENS:])
        inputs = ids[None].to(model.device)
        with _InFloat32():
            logits = model.eval()(input_ids=inputs, use_cache=False).logits[0, :-1].cpu()
        found.append(logits.log_softmax(-1).gather(1, ids[1:, None]))
    return torch.cat(found)
