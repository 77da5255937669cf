"""A run, checkpoint, folder, Hub id or URL, as a policy whose answers are kept."""

import gc
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cockpit.data.rows import Row, Unfit, conversation
from cockpit.data.seeds import digest
from cockpit.endpoints.client import Endpoint, is_url
from cockpit.files import read_json
from cockpit.imports import importing
from cockpit.inference.answer_cache import CachedPolicy
from cockpit.inference.request import START, weights_of
from cockpit.models.download import fetch
from cockpit.rollouts.endpoint_policy import EndpointPolicy
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.players import Player, Problem
from cockpit.rollouts.task import Policy
from cockpit.runs.digests import combined, file_digests
from cockpit.runs.inputs import model_files
from cockpit.runs.kept_answers import KeptAnswers, Reuse
from cockpit.runs.weights import Weights, start_of

if TYPE_CHECKING:
    from cockpit.generation.chat_model import ChatModel

_ROWS_AT_ONCE = 512

Status = Callable[[str, float | None], None]
"""What is being done, and the share of it that is done."""


class NamedModel:
    def __init__(
        self, name: str, status: Status, key_variable: str | None = None, patience: float = 60
    ) -> None:
        self.name, self.status = name, status
        self.side = "base" if name.endswith(START) else "tuned"
        self.endpoint = Endpoint(name, None, key_variable, patience, self._back_off) if is_url(name) else None
        self.weights = None if self.endpoint else weights_of(name)
        self.settings: dict[str, Any] = {}
        """The system prompt and tools of its training."""
        self.are_weights_known = not self.endpoint or bool(self.endpoint.model().get("fingerprint"))
        if self.endpoint:
            listed = self.endpoint.model()
            self.identity = combined([self.endpoint.url, str(listed["id"]), str(listed.get("fingerprint"))])
        elif weights := self.weights:
            self._folder = self._fetch(weights)
            self.settings = read_json((weights.adapter or self._folder) / "chat.json") or {}
            start = [start_of(weights.run)] if weights.run and self.side == "base" else []
            is_4_bit = weights.run is not None and weights.run.job_values().get("tuning") == "qlora"
            self.identity = combined([self.side, str(is_4_bit), *map(self._digest, [weights, *start])])

    def load(self) -> "ChatModel":
        assert self.weights
        self.status(f"loading {self.name}", None)
        with importing():
            from cockpit.generation.chat_model import ChatModel

        return ChatModel(self.weights, self._folder)

    @contextmanager
    def policy(self, length: int, temperature: float, reuse: Reuse | None = None) -> Iterator[CachedPolicy]:
        """`temperature` is for requests that have a seed."""

        def load() -> Policy:
            if self.endpoint:
                return stack.enter_context(closing(EndpointPolicy(self.endpoint, length, temperature)))
            return stack.enter_context(self.load().policy(self.side, length, temperature))

        with ExitStack() as stack:
            answers = KeptAnswers(self.identity, self.are_weights_known, reuse or Reuse())
            yield stack.enter_context(closing(CachedPolicy(answers, [length, temperature], load)))
        free_memory()

    def answers(
        self,
        policy: Policy,
        rows: Sequence[Row],
        system: str | None,
        seeds: Sequence[int] | None = None,
        with_tools: bool = True,
    ) -> Iterator[Turn | Unfit]:
        """In order. A row's own system prompt and tools win, and `system` wins over that of training."""
        system = self.settings.get("system") if system is None else system
        tools = self.settings.get("tools") if with_tools else None
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some: list[Row] = [{"tools": tools} | row for row in rows[start : start + _ROWS_AT_ONCE]]
            asked = [conversation(row["prompt"], system) for row in some]
            futures = policy.submit(asked, seeds and seeds[start : start + _ROWS_AT_ONCE], some)
            for count, future in enumerate(futures, start):
                self.status(f"asking {self.name}", count / len(rows))
                yield _outcome(policy, future)

    def episodes(
        self,
        policy: CachedPolicy,
        player: Player,
        rows: Sequence[Row],
        system: str | None,
        start: int,
        seeds: Sequence[int] | None = None,
    ) -> list[Episode]:
        """With tools or an agent. `start` seeds their code."""
        policy.loaded()  # on this thread, which then does the sampling
        system = self.settings.get("system") if system is None else system
        problems = [
            Problem(row, system, seeds[n] if seeds else None, digest(start, "held out", n))
            for n, row in enumerate(rows)
        ]
        return player.play(policy, problems, lambda share: self.status(f"playing with {self.name}", share))

    def _fetch(self, weights: Weights) -> Path:
        return fetch(weights, lambda share: self.status(f"downloading {weights.base}", share))

    def _digest(self, weights: Weights) -> str:
        """A Hub model's folder is named by its revision."""
        base = self._fetch(weights)
        folders = [*[base] * Path(weights.base).is_absolute(), *filter(None, [weights.adapter])]
        digests = [file_digests(model_files(folder, weights.trusts_code), str(folder)) for folder in folders]
        revision = "" if Path(weights.base).is_absolute() else f"{weights.base} {base.name}"
        return combined([revision, *(digest for some in digests for _, digest in sorted(some.items()))])

    def _back_off(self, seconds: float, reason: str) -> None:
        self.status(f"{reason} Trying again", None)
        time.sleep(seconds)


def free_memory() -> None:
    """Of a model that is no longer used, before the next one loads."""
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def _outcome(policy: Policy, future: Future[Turn]) -> Turn | Unfit:
    policy.wait([future])
    try:
        return future.result()
    except Unfit as reason:
        return reason
