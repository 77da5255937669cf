"""The decode step under `torch.compile`, which on a GPU can replay it as a CUDA graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from cockpit.errors import is_out_of_memory
from cockpit.text import one_line

Step = Callable[..., torch.Tensor]

_LARGEST_GAP = 0.1
"""The most total variation between the compiled and the plain pass. It allows for rounding in bf16."""


class NotCompiled(Exception):
    """The reason why the compiled step cannot be used."""


class CompiledStep:
    """A step compiled once, with the rows and the width left open. Each new graph is checked before use."""

    def __init__(self, uses_graphs: bool, plain_steps: int = 0) -> None:
        """Compiling takes as long as many steps, so it may wait until `plain_steps` have shown the need."""
        self.uses_graphs = uses_graphs
        self._plain_steps = plain_steps
        self._compiled: Any = None
        self._tried: set[tuple[int, ...]] = set()

    def __call__(self, step: Step, *inputs: Any) -> torch.Tensor:
        """The inputs end with the rows' tokens, positions and pages."""
        if self._plain_steps:
            self._plain_steps -= 1
            return step(*inputs)
        *_, tokens, positions, table = inputs
        for tensor, dimension in ((tokens, 0), (positions, 0), (table, 0), (table, 1)):
            torch._dynamo.maybe_mark_dynamic(tensor, dimension)
        shape = tuple(table.shape) if self.uses_graphs else ()
        if shape in self._tried:
            return self._run(inputs)
        mode = "reduce-overhead" if tokens.is_cuda and self.uses_graphs else "default"
        with _failing_as_not_compiled():
            self._compiled = self._compiled or torch.compile(step, fullgraph=True, mode=mode)
        for _ in range(3):  # A CUDA graph is warmed up, then recorded, and only then replayed.
            found = self._run(inputs).clone()
        # The plain pass comes last, or it would fill in what the compiled one fails to write to the cache.
        expected = step(*inputs).float().softmax(-1)
        gap = float((found.float().softmax(-1) - expected).abs().sum(-1).mean() / 2)
        if not gap < _LARGEST_GAP:
            raise NotCompiled(f"compiled, it differs from the plain pass by {gap:.0%}")
        self._tried.add(shape)
        return found

    def _run(self, inputs: tuple[Any, ...]) -> torch.Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        with _failing_as_not_compiled():  # Any call may compile anew.
            return self._compiled(*inputs)


@contextmanager
def _failing_as_not_compiled() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise NotCompiled(f"compiling it failed: {one_line(str(error), 160).rstrip('.')}") from error
