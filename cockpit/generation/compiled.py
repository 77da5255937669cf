"""The decode step under `torch.compile`, which fuses its small kernels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from cockpit.errors import is_out_of_memory
from cockpit.text import one_line

Step = Callable[..., torch.Tensor]

_LARGEST_GAP = 0.1
"""The most total variation between a faster pass and the plain one. It allows for rounding in bf16."""


class NotCompiled(Exception):
    """The reason why the compiled step cannot be used."""


class CompiledStep:
    """A step compiled once, with the rows and the width left open, and checked before use."""

    def __init__(self, step: Step, plain_steps: int) -> None:
        """Compiling takes as long as many steps, so it may wait until `plain_steps` have shown the need."""
        self._step = step
        self._plain_steps = plain_steps
        self._compiled: Any = None

    def compile_if_due(self, *inputs: Any) -> bool:
        """Count a step that is about to be taken with these inputs, and return whether this has compiled."""
        self._plain_steps -= 1
        if self._compiled or self._plain_steps >= 0:
            return False
        with failing_as(NotCompiled, "compiling it"):
            self._compiled = torch.compile(self._step, fullgraph=True)
        # The plain pass comes last, or it would fill in what the compiled one fails to write to the cache.
        require_agreement(self(*inputs), self._step(*inputs), NotCompiled, "compiled")
        return True

    def __call__(self, *inputs: Any) -> torch.Tensor:
        """The inputs end with the rows' tokens, positions and pages."""
        if not self._compiled:
            return self._step(*inputs)
        *_, tokens, positions, table = inputs
        for tensor, dimension in ((tokens, 0), (positions, 0), (table, 0), (table, 1)):
            torch._dynamo.maybe_mark_dynamic(tensor, dimension)
        with failing_as(NotCompiled, "compiling it"):  # Any call may compile anew.
            return self._compiled(*inputs)


def require_agreement(logits: torch.Tensor, plain: torch.Tensor, failure: type[Exception], how: str) -> None:
    gap = float((logits.float().softmax(-1) - plain.float().softmax(-1)).abs().sum(-1).mean() / 2)
    if not gap < _LARGEST_GAP:
        raise failure(f"{how}, it differs from the plain pass by {gap:.0%}")


@contextmanager
def failing_as(failure: type[Exception], doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise failure(f"{doing} failed: {one_line(str(error), 160).rstrip('.')}") from error
