"""Gradient checkpointing for only the layers whose activations do not fit. Recomputing changes no result."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from transformers import GradientCheckpointingLayer

from cockpit.config.memory import SHARE_FOR_ACTIVATIONS, ActivationMemory
from cockpit.models.loading import without_adapter
from cockpit.models.precision import free_bytes


class KeptActivations:
    """Layers keep their activations until the room is used up, which is measured as the pass goes on."""

    def __init__(self, model: Any, memory: ActivationMemory) -> None:
        modules = without_adapter(model).get_decoder().modules() if memory.room else ()
        self._layers: list[Any] = [one for one in modules if isinstance(one, GradientCheckpointingLayer)]
        self._memory = memory
        self._limit = 0.0
        self._layer_bytes = 0
        self._has_kept = False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._has_kept = False
        usual = {layer: layer._gradient_checkpointing_func for layer in self._layers}
        for layer, recomputed in usual.items():
            layer._gradient_checkpointing_func = partial(self._run, layer is self._layers[0], recomputed)
        try:
            yield
        finally:
            for layer, recomputed in usual.items():
                layer._gradient_checkpointing_func = recomputed

    def keep_less(self) -> bool:
        """Halve the room after memory ran out, and return whether the failed pass had used any."""
        had_kept, self._has_kept = self._has_kept, False
        if had_kept:
            self._memory = replace(self._memory, room=self._memory.room // 2)
        return had_kept

    def _run(self, is_first: bool, recomputed: Callable[..., Any], forward: Any, *inputs: Any) -> Any:
        before = torch.cuda.memory_allocated()
        if is_first:
            tokens = inputs[0].shape[:-1].numel()
            room = min(self._memory.room, SHARE_FOR_ACTIVATIONS * free_bytes())
            self._limit = before + room - tokens * self._memory.needed_per_token
            self._layer_bytes = tokens * self._memory.kept_per_token // len(self._layers)
        if before + self._layer_bytes > self._limit:
            return recomputed(forward, *inputs)
        self._has_kept = True
        output = forward(*inputs)
        self._layer_bytes = max(self._layer_bytes, torch.cuda.memory_allocated() - before)
        return output
