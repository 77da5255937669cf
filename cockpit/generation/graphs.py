"""The decode step as CUDA graphs. Python takes longer to launch its kernels than a GPU takes to run them."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cockpit.generation.compiled import Step, failing_as, require_agreement

_STEPS_BEFORE_RECORDING = 2
"""Recording takes about as long as this many plain steps, so a shape that soon passes is not worth it."""


class NotRecorded(Exception):
    """The reason why the step cannot be a CUDA graph."""


class _Graph(NamedTuple):
    replay: Callable[[], None]
    inputs: list[Tensor]


class StepGraphs:
    """A graph for each shape of the batch. It holds the addresses of the weights and of the cache."""

    def __init__(self) -> None:
        self._graphs: dict[torch.Size, _Graph] = {}
        self._steps = Counter[torch.Size]()
        self._pool: Any = None
        self._logits = torch.empty(0)
        """All graphs write here, so that none keeps memory to itself."""

    def __call__(self, step: Step, *inputs: Tensor) -> Tensor:
        """The last input decides the shapes of the others. The logits are valid until the next call."""
        self._steps[shape := inputs[-1].shape] += 1
        if self._steps[shape] <= _STEPS_BEFORE_RECORDING:
            return step(*inputs)
        if shape not in self._graphs:
            return self._record(step, [tensor.clone() for tensor in inputs])
        for own, given in zip(self._graphs[shape].inputs, inputs, strict=True):
            own.copy_(given)
        self._graphs[shape].replay()
        return self._logits[: shape[0]]

    def forget(self) -> None:
        """Drop the graphs, when what they point to has moved."""
        had_graphs = bool(self._graphs)
        self._graphs = {}
        self._pool = None
        self._logits = torch.empty(0)
        self._steps.clear()
        if had_graphs:
            torch.cuda.empty_cache()  # Nothing else can use their pool until then.

    def _record(self, step: Step, inputs: list[Tensor]) -> Tensor:
        """A step only writes each row's own slot in the cache, so it can be taken twice."""
        with failing_as(NotRecorded, "recording it as a CUDA graph"), _aside():
            with _without_syncs():  # A recording that fails can leave the device unusable, so try this first.
                expected = step(*inputs)
            if len(expected) > len(self._logits):
                self.forget()
                self._logits = torch.empty_like(expected)
            logits = self._logits[: len(expected)]
            if not self._pool:
                torch.cuda.empty_cache()  # A pool needs new memory, and none is freed while recording.
                self._pool = torch.cuda.graph_pool_handle()
            replay = recorded(lambda: logits.copy_(step(*inputs)), self._pool)
        logits.zero_()
        replay()
        require_agreement(logits, expected, NotRecorded, "as a CUDA graph")
        self._graphs[inputs[-1].shape] = _Graph(replay, inputs)
        self._steps[inputs[-1].shape] += _STEPS_BEFORE_RECORDING
        return logits


def recorded(work: Callable[[], object], pool: Any) -> Callable[[], None]:
    """Return a function that repeats the work's kernels. `torch.cuda.graph` would empty the allocator."""
    graph = torch.cuda.CUDAGraph()
    # cuBLAS's workspace must come from the pool, since the end of any other graph frees the stream's own.
    torch._C._cuda_clearCublasWorkspaces()
    graph.capture_begin(pool, capture_error_mode="thread_local")
    try:
        work()
    finally:
        graph.capture_end()
        torch._C._cuda_clearCublasWorkspaces()
    return graph.replay


@contextmanager
def _aside() -> Iterator[None]:
    """The default stream cannot be recorded."""
    torch.cuda.synchronize()
    try:
        with torch.cuda.stream(_stream()):
            yield
    finally:
        torch.cuda.synchronize()


@cache
def _stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


@contextmanager
def _without_syncs() -> Iterator[None]:
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
