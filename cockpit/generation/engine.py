"""Sampling on one device: which requests run when, on which weights, and within what memory."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from cockpit.errors import is_out_of_memory
from cockpit.generation.attention import use_grouped_attention
from cockpit.generation.compiled import CompiledStep, NotCompiled
from cockpit.generation.continuous import ContinuousBatch, is_hybrid
from cockpit.generation.generator import Completion, Request
from cockpit.generation.merged import ScratchModel
from cockpit.generation.padded import generate_padded
from cockpit.generation.sampling import RunningRequest
from cockpit.models.precision import DTYPES, autocast

_TOKENS_BETWEEN_JOINS = 8
"""New prompts are let in together, because reading them holds up the whole batch."""


@dataclass(frozen=True)
class EngineOptions:
    precision: str = "fp32"
    """The precision of autocast. With fp32 the model computes in the dtype of its weights."""
    is_continuous: bool = True
    """Without continuous batching, every batch is padded and waits for its longest row."""
    merges: bool = False
    compiles: bool = False
    most_requests: int = 256
    cache_tokens: int = 2**40
    """A compiled step keeps a cache of this size."""
    may_shrink: bool = True
    reads_in_pieces: bool = False
    """Whether running requests get tokens between the pieces of a new prompt."""
    gathers_experts: bool = field(default_factory=torch.cuda.is_available)


class Engine:
    """The sampler of one device. Greedy requests use the model itself, so that scores match chat's."""

    def __init__(
        self, model: Any, options: EngineOptions, note: Callable[[str, str], None] | None = None
    ) -> None:
        use_grouped_attention()
        self.model = model
        self._note = note or (lambda *_: None)
        self._unfinished: dict[int, RunningRequest] = {}
        self._waiting: list[RunningRequest] = []
        self._joining: Iterator[None] | None = None
        """Each step of this iterator reads the next piece of the prompts that are being admitted."""
        self._is_fresh = False
        # Experts and recurrent layers sync with the host, which a CUDA graph cannot.
        self._has_experts = any(name.endswith(".experts") for name, _ in model.named_modules())
        is_plain = options.is_continuous and not (self._has_experts or is_hybrid(model.config))
        self._options = options = replace(options, compiles=options.compiles and is_plain)
        has_copy = options.merges or options.compiles
        self._scratch = ScratchModel(model, DTYPES[options.precision], options.merges) if has_copy else None
        self._make_batches()

    @torch.no_grad()
    def advance(self, joining: Mapping[int, Request]) -> dict[int, Completion]:
        """Sample a few more tokens, and return the completions that have ended, by their requests' keys."""
        for key, request in joining.items():
            self._unfinished[key] = RunningRequest(request)
            self._waiting.append(self._unfinished[key])
        try:
            self._run()
        except (NotCompiled, RuntimeError, MemoryError) as error:
            self._recover(error)
        ended = [key for key, running in self._unfinished.items() if running.has_ended]
        return {key: self._unfinished.pop(key).completion for key in ended}

    def release(self) -> None:
        """Drop all requests and caches before the weights change. Only a compiled step keeps its memory."""
        self._unfinished = {}
        self._waiting = []
        self._is_fresh = False
        self._joining = None
        self._greedy.clear()
        self._sampled.clear()
        if self._scratch and not self._options.compiles:
            self._scratch.free()

    def give_up_memory(self) -> bool:
        """Free the compiled step's memory for an update that has run out. Return whether there was any."""
        if not self._options.compiles:
            return False
        self._use(replace(self._options, compiles=False))
        self._note(
            "compile", "Memory ran out, so sampling is no longer compiled, and keeps none between steps."
        )
        return True

    def _run(self) -> None:
        if self.model.training:
            self.model.eval()
        if self._scratch and not self._is_fresh and any(map(_is_sampled, self._waiting)):
            self._scratch.refresh()
            self._is_fresh = True
        with autocast(self._options.precision):
            if self._joining:
                self._read_prompts()
            elif self._waiting and self._needs_padding(self._waiting[0]):
                self._run_padded()
            elif self._waiting:
                self._admit()
            for batch in (self._greedy, self._sampled):
                gathers = self._has_experts and self._options.gathers_experts and batch.requests
                with _experts_for_decoding(batch.model) if gathers else nullcontext():
                    for _ in range(_TOKENS_BETWEEN_JOINS):
                        if batch.requests:
                            batch.decode()

    def _admit(self) -> None:
        batch = self._sampled if _is_sampled(self._waiting[0]) else self._greedy
        running = batch.requests
        if joining := self._take(running, lambda one: not self._needs_padding(one), batch.shape):
            self._joining = batch.join(joining, self._options.reads_in_pieces)
            self._read_prompts()

    def _read_prompts(self) -> None:
        """Read the joining prompts: one piece if `reads_in_pieces`, and otherwise all that is left."""
        assert self._joining
        for _ in self._joining:
            if self._options.reads_in_pieces:
                return
        self._joining = None

    def _run_padded(self) -> None:
        """Sample one padded batch, which is all text, or one prompt with its images."""
        first = self._waiting[0].request

        def fits(one: RunningRequest) -> bool:
            images = one.request.images
            return self._needs_padding(one) and (images is first.images or not (images or first.images))

        model = self._scratch.model if self._scratch and first.sampling.temperature else self.model
        generate_padded(model, self._take([], fits, lambda *shape: shape))

    def _take(
        self,
        running: Sequence[RunningRequest],
        fits: Callable[[RunningRequest], bool],
        shape: Callable[..., tuple[int, ...]],
    ) -> list[RunningRequest]:
        """Take the next waiting requests, as many as there is room for once all are at their longest."""
        count, longest = 0, max((one.longest for one in running), default=0)
        for one in self._waiting:
            rows, longest = len(running) + count + 1, max(longest, one.longest)
            tokens = math.prod(shape(rows, longest))
            is_full = rows > self._options.most_requests or tokens > self._options.cache_tokens
            if (is_full and rows > 1) or not fits(one) or _is_sampled(one) != _is_sampled(self._waiting[0]):
                break
            count += 1
        taken, self._waiting = self._waiting[:count], self._waiting[count:]
        return taken

    def _needs_padding(self, running: RunningRequest) -> bool:
        request = running.request
        return bool(request.images) or len(request.prompt) < 2 or not self._options.is_continuous

    def _recover(self, error: Exception) -> None:
        """Fall back to safer options and restart the requests with the same random numbers, or else raise."""
        options, waiting = self._options, set(self._waiting)
        running = [one for one in self._unfinished.values() if one not in waiting]
        if isinstance(error, NotCompiled):
            self._use(replace(options, compiles=False))
            self._note("compile", f"Sampling is slower than it could be, because {error}.")
        elif not (is_out_of_memory(error) and options.may_shrink and (len(running) > 1 or self._scratch)):
            raise error
        elif self._scratch:
            self._scratch = None
            self._use(replace(options, merges=False, compiles=False))
            self._note("sampling", "Memory ran out, so sampling no longer has a copy of the model.")
        else:
            most = len(running) // 2
            self._use(replace(options, cache_tokens=most * max(one.longest for one in running)))
            self._note(
                "sampling", f"Memory ran out, so completions this long are now sampled {most} at a time."
            )

    def _use(self, options: EngineOptions) -> None:
        self._options = options
        unfinished = self._unfinished
        self._make_batches()
        self.release()
        self._unfinished = {
            key: one if one.has_ended else RunningRequest(one.request) for key, one in unfinished.items()
        }
        self._waiting = [one for one in self._unfinished.values() if not one.has_ended]
        torch.cuda.empty_cache()

    def _make_batches(self) -> None:
        model = self._scratch.model if self._scratch else self.model
        compiled = CompiledStep() if self._options.compiles else None
        self._greedy = ContinuousBatch(self.model, self._options.cache_tokens)
        self._sampled = ContinuousBatch(model, self._options.cache_tokens, compiled)


def _is_sampled(running: RunningRequest) -> bool:
    return running.request.sampling.temperature > 0


@contextmanager
def _experts_for_decoding(model: Any) -> Iterator[None]:
    """Gather experts as `generate` does on a GPU. For a few tokens, that beats a loop over all of them."""
    usual = model.get_experts_implementation()
    gathering = {key: "batched_mm" if kind == "grouped_mm" else kind for key, kind in usual.items()}
    model.set_experts_implementation(gathering)
    try:
        yield
    finally:
        model.set_experts_implementation(usual)
