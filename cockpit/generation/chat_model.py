"""A loaded model that answers conversations, and beside it the model that its run started from."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from secrets import randbits
from typing import Any

import psutil
from peft import PeftModel

from cockpit.data.reasoning import open_syntax
from cockpit.data.rows import Message
from cockpit.errors import CockpitError, InputError
from cockpit.generation.continuous import can_batch_continuously
from cockpit.generation.engine import Engine, EngineOptions
from cockpit.generation.fairness import FairEngines
from cockpit.generation.generator import Completion, Request, Sampling
from cockpit.generation.in_process import InProcessGenerator, complete
from cockpit.generation.policy import ModelPolicy, PolicySettings
from cockpit.models.chat_format import ChatFormat
from cockpit.models.download import fetch
from cockpit.models.images import encode_with_images
from cockpit.models.loading import load_model
from cockpit.models.precision import DTYPES, choose_precision, device
from cockpit.runs.weights import Weights, start_of

_LONGEST_UNLESS_STATED, _MOST_REQUESTS = 8192, 64


class ChatModel:
    def __init__(self, weights: Weights, base_folder: Path) -> None:
        self.chat = ChatFormat.load(base_folder, weights.adapter, weights.trusts_code)
        self._weights, self._folder = weights, base_folder
        self._start: Any = None

    @cached_property
    def tuned(self) -> Any:
        return self._load(self._folder, self._weights.adapter)

    @property
    def has_base(self) -> bool:
        return bool(self._weights.run or self._weights.adapter)

    def answer(
        self,
        side: str,
        messages: list[Message],
        temperature: float,
        length: int,
        watch: Callable[[str], bool],
        top_p: float = 1,
    ) -> bool:
        """`watch` sees the reply so far and ends it by returning True. Returns whether the model ended it."""
        parts = (part for m in messages if isinstance(m["content"], list) for part in m["content"])
        images = [part["image"] for part in parts if part["type"] == "image"]
        if images and not self.chat.processor:
            raise InputError("This model takes no images.")
        text = self.chat.render(messages, tools=self.chat.tools)
        prompt, pixels = encode_with_images(self.chat, text, images)
        opener = f"{syntax.opener}\n" if (syntax := open_syntax(text)) else ""  # the template has written it
        room = (self.chat.context or len(prompt) + length) - len(prompt)
        if room < 1:
            raise InputError(
                f"The conversation has {len(prompt):,} tokens, and the model takes {self.chat.context:,}.",
                "Start a new one.",
            )
        sampling = Sampling(
            min(length, room), temperature, tuple(self.chat.stop_ids), top_p=top_p if top_p < 1 else None
        )
        request = Request(
            prompt, sampling, randbits(64), pixels, lambda ids: watch(opener + self.chat.decode(ids))
        )
        return self.complete(side, request).ids[-1] in sampling.stop_ids

    def complete(self, side: str, request: Request) -> Completion:
        with self.model(side) as model:
            longest = len(request.prompt) + request.sampling.max_new_tokens
            options = EngineOptions(is_continuous=can_batch_continuously(model.config, longest))
            return complete(InProcessGenerator(Engine(model, options)), [request])[0]

    @contextmanager
    def policy(
        self, side: str, length: int, temperature: float, is_shared: bool = False
    ) -> Iterator[ModelPolicy]:
        """It samples while this thread waits for it. If it `is_shared`, no request holds up the others."""
        longest, stop_ids = self.chat.context or _LONGEST_UNLESS_STATED, tuple(self.chat.stop_ids)
        settings = PolicySettings(
            longest, lambda greedy: Sampling(length, 0 if greedy else temperature, stop_ids)
        )
        with self.model(side) as model:
            is_continuous = can_batch_continuously(model.config, longest)
            options = EngineOptions(is_continuous=is_continuous, most_requests=_MOST_REQUESTS)
            engine = FairEngines(model, options) if is_shared else Engine(model, options)
            with (generator := InProcessGenerator(engine)).serving(0):
                yield ModelPolicy(model, self.chat, generator, settings)

    @contextmanager
    def model(self, side: str) -> Iterator[Any]:
        run = self._weights.run
        start = start_of(run) if run else Weights(self._weights.base)
        if side == "tuned":
            yield self.tuned
        elif not self._weights.adapter:
            self._start = self._start or self._load(fetch(start, lambda _: None), start.adapter)
            yield self._start
        elif start.adapter:
            if "start" not in self.tuned.peft_config:
                self.tuned.load_adapter(start.adapter, "start")
            self.tuned.set_adapter("start")
            try:
                yield self.tuned.eval()
            finally:
                self.tuned.set_adapter("default")
        else:
            with self.tuned.disable_adapter():
                yield self.tuned

    def _load(self, folder: Path, adapter: Path | None) -> Any:
        if device().type == "cpu":
            _require_memory(folder)
        run = self._weights.run
        in_4_bits = run is not None and run.job_values().get("tuning") == "qlora"  # as it was trained
        model = load_model(folder, self.chat, DTYPES[choose_precision(self.chat.config)], device(), in_4_bits)
        return (PeftModel.from_pretrained(model, adapter) if adapter else model).eval()


def _require_memory(folder: Path) -> None:
    """Running out of memory could get a live trainer killed."""
    files = [*folder.glob("*.safetensors")] or [*folder.glob("*.bin")]
    needed, free = 2 * sum(file.stat().st_size for file in files), psutil.virtual_memory().available
    if needed > 0.8 * free:
        raise CockpitError(
            f"On the CPU this needs up to {needed / 2**30:.0f} GiB, and {free / 2**30:.0f} GiB is free.",
            "Pause a run to free its device.",
        )
