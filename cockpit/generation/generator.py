"""The one interface to sampling: token ids in, and token ids with their log-probabilities out."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from cockpit.errors import NotFinite


@dataclass(frozen=True)
class Sampling:
    max_new_tokens: int = field(compare=False)
    """Requests that differ only in it draw their tokens together."""
    temperature: float
    """0 is greedy."""
    stop_ids: tuple[int, ...]
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    banned_ids: tuple[int, ...] = ()


@dataclass
class Request:
    prompt: list[int]
    sampling: Sampling
    seed: int = 0
    """Its random numbers are its own, whatever else is in the batch."""
    images: Mapping[str, Any] = field(default_factory=dict)
    watch: Callable[[list[int]], bool] | None = None
    """In one process: sees the completion after each token, and ends it by returning True."""


@dataclass
class Completion:
    ids: list[int] = field(default_factory=list)
    """With the stop token, unless it was clipped."""
    logprobs: list[float] = field(default_factory=list)
    """Under the model at the temperature."""
    version: int = 0
    """Of the policy that wrote it: the number of steps that it had been trained for."""

    def append(self, token: int, logprob: float) -> None:
        if math.isnan(logprob):
            raise NotFinite(
                "The model's outputs are NaN.",
                "Use an earlier checkpoint, a lower learning rate, or bf16 or fp32 in place of fp16.",
            )
        self.ids.append(token)
        self.logprobs.append(logprob)


class Generator(Protocol):
    def submit(self, requests: Sequence[Request]) -> list[Future[Completion]]:
        """From any thread, at any time. Requests join the running batch, and leave it as they end."""

    def wait(self, futures: Collection[Future[Any]]) -> None:
        """Until one is done. They may be of other work too, such as an environment's."""

    def serving(self, version: int) -> AbstractContextManager[None]:
        """Samples from the model's weights as they are now. They may change only outside this block."""

    def cancel(self) -> None:
        """Outside `serving`, or after a failure within it: cancels every unfinished request."""

    def close(self) -> None: ...
