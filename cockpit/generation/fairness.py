"""Sampling for clients that do not know each other: a long prompt must not hold up the short ones."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from cockpit.generation.engine import Engine, EngineOptions
from cockpit.generation.generator import Completion, Request

_LONG_PROMPT = 2048
"""The most tokens in a short prompt. Each token of a batch waits for the attention of its longest row."""


@dataclass(eq=False)
class _Lane:
    engine: Engine
    joining: dict[int, Request] = field(default_factory=dict)
    unfinished: int = 0
    seconds: float = 0.0


class FairEngines:
    """Two engines that get equal time: one for short prompts, and one for long ones."""

    def __init__(self, model: Any, options: EngineOptions) -> None:
        options = replace(options, reads_in_pieces=True)
        self._lanes = [_Lane(Engine(model, options)), _Lane(Engine(model, options))]

    def advance(self, joining: Mapping[int, Request]) -> dict[int, Completion]:
        for key, request in joining.items():
            lane = self._lanes[1 if len(request.prompt) > _LONG_PROMPT else 0]
            lane.joining[key] = request
            lane.unfinished += 1
        busy = [lane for lane in self._lanes if lane.unfinished]
        lane, began = min(busy, key=lambda lane: lane.seconds), time.monotonic()
        new, lane.joining = lane.joining, {}
        ended = lane.engine.advance(new)
        lane.unfinished -= len(ended)
        # A lane that has had the device to itself owes the other only its last turn.
        for other in self._lanes:
            if other not in busy:
                other.seconds = lane.seconds
        lane.seconds += time.monotonic() - began
        return ended

    def release(self) -> None:
        for lane in self._lanes:
            lane.engine.release()
        self._lanes = [_Lane(lane.engine) for lane in self._lanes]
