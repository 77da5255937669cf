"""The decode step under `torch.compile`, which on a GPU replays it as a CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch

from cockpit.errors import is_out_of_memory
from cockpit.generation.cache import RowCache
from cockpit.text import one_line

Step = Callable[..., torch.Tensor]

_LARGEST_GAP = 0.1
"""The most total variation between the compiled and the plain pass. It allows for rounding in bf16."""


class NotCompiled(Exception):
    """The reason why the compiled step cannot be used."""


class CompiledStep:
    """A step compiled once, with the rows and the width left open. Each new shape is checked before use."""

    def __init__(self) -> None:
        self._compiled: Any = None
        self._tried: set[tuple[int, ...]] = set()

    def __call__(
        self,
        step: Step,
        model: Any,
        cache: RowCache,
        tokens: torch.Tensor,
        positions: torch.Tensor,
        masks: Any,
    ) -> torch.Tensor:
        every_mask = list(masks.values()) if isinstance(masks, dict) else [masks]
        for tensor in (tokens, positions, *every_mask):
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
        for mask in every_mask:
            torch._dynamo.maybe_mark_dynamic(mask, 3)
        inputs, shape = (model, cache, tokens, positions, masks), tuple(every_mask[0].shape)
        if shape in self._tried:
            return self._run(inputs)
        expected = step(*inputs).float().softmax(-1)
        try:
            mode = "reduce-overhead" if tokens.is_cuda else "default"
            self._compiled = self._compiled or torch.compile(step, fullgraph=True, mode=mode)
            for _ in range(3):  # A CUDA graph is warmed up, then recorded, and only then replayed.
                found = self._run(inputs).clone()
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise NotCompiled(f"compiling it failed: {one_line(str(error), 160).rstrip('.')}") from error
        gap = float((found.float().softmax(-1) - expected).abs().sum(-1).mean() / 2)
        if not gap < _LARGEST_GAP:
            raise NotCompiled(f"compiled, it differs from the plain pass by {gap:.0%}")
        self._tried.add(shape)
        return found

    def _run(self, inputs: tuple[Any, ...]) -> torch.Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        return self._compiled(*inputs)
