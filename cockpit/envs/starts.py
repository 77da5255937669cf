"""Whether episodes can be made to begin alike, and how, where an environment ignores the seed."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Literal

from cockpit.envs.interface import Step
from cockpit.envs.observations import goal_of, without_noise
from cockpit.errors import Outage
from cockpit.runs.digests import digest

Likeness = Literal["observation", "goal", "task"]
Reset = Callable[[int], Step]
"""A function that resets one session with a seed."""

# An episode may cost as many resets as there are starts, so both their number and their time are bounded.
_LONGEST_LIST, _LARGEST_POOL = 2048, 128
_SECONDS_TO_MATCH = 3
_DRAWING = threading.Lock()


def fingerprint(step: Step, likeness: Likeness = "observation") -> str:
    view = without_noise if likeness == "observation" else goal_of
    return "" if likeness == "task" else f"{digest(view(step.observation)):x}"


@dataclass
class Starts:
    """The starts of one task."""

    likeness: Likeness = "observation"
    """What the episodes of a group can have in common."""
    pool: list[str] = field(default_factory=list)
    """The fingerprints of the starts that come up, where the seed does not choose the start."""
    per_connection: bool = False
    """Each connection goes through the pool in order."""
    is_whole: bool = True

    def reach(self, wanted: str, seed: int, reset: Reset, reconnect: Callable[[], None]) -> Step:
        """Reset until the start is `wanted`. Return another start if that one never comes up."""
        if self.per_connection:
            return self._walk_to(wanted, reset, reconnect)
        with _DRAWING:  # Episodes that draw from one list at once would keep taking each other's start.
            for attempt in range(10 * len(self.pool)):
                step = reset((seed + 2 * attempt) % 2**31)
                if fingerprint(step, self.likeness) == wanted:
                    break
        return step

    def _walk_to(self, wanted: str, reset: Reset, reconnect: Callable[[], None]) -> Step:
        earlier = set(self.pool[: self.pool.index(wanted)])
        for may_reconnect in (True, False):
            for _ in range(_LONGEST_LIST):
                if (found := fingerprint(step := reset(1))) not in earlier:
                    break
            if found == wanted or not may_reconnect:
                break
            reconnect()
        return step


def common_likeness(same_seed: list[Step]) -> Likeness:
    if len({fingerprint(step) for step in same_seed}) == 1:
        return "observation"
    has_one_goal = len({fingerprint(step, "goal") for step in same_seed}) == 1
    return "goal" if has_one_goal and goal_of(same_seed[0].observation) else "task"


def survey(reset: Reset, reconnect: Callable[[], None], seconds: float) -> Starts | None:
    """Return the starts of an environment that ignores the seed, or None if there are too many to recur."""
    if _restarts_with_each_connection(reset, reconnect):
        return _walk(reset, reconnect, seconds)
    seen: dict[Likeness, list[str]] = {"observation": [], "goal": []}
    began = time.monotonic()
    for seed in count():
        step = reset(seed)
        for likeness, found in seen.items():
            found.append(fingerprint(step, likeness))
        spent = time.monotonic() - began
        observed = seen["observation"]
        if _is_complete(observed) or len(set(observed)) > _LARGEST_POOL or spent > seconds:
            break
    for likeness, found in seen.items():
        size = len(set(found))
        if _is_complete(found) and size > 1 and size * spent / len(found) <= _SECONDS_TO_MATCH:
            # The starts are sorted, so that another survey holds out the same ones.
            return Starts(likeness, sorted(set(found)))
    return None


def _restarts_with_each_connection(reset: Reset, reconnect: Callable[[], None]) -> bool:
    reconnect()
    first = [fingerprint(reset(1)) for _ in range(6)]
    # The lengths have no common factor, or one short list for all connections would pass too.
    for length in (5, 6):
        reconnect()
        if any(fingerprint(reset(1)) != expected for expected in first[:length]):
            return False
    return len(set(first)) > 1


def _walk(reset: Reset, reconnect: Callable[[], None], seconds: float) -> Starts:
    reconnect()
    found, deadline = list[str](), time.monotonic() + seconds
    with suppress(Outage):  # A list may end with an error.
        while len(found) < 8 or not set(found[-8:]) <= set(found[:-8]):
            if len(found) >= 8 and (len(found) == _LONGEST_LIST or time.monotonic() > deadline):
                return Starts("observation", list(dict.fromkeys(found)), per_connection=True, is_whole=False)
            found.append(fingerprint(reset(1)))
    return Starts("observation", list(dict.fromkeys(found)), per_connection=True)


def _is_complete(found: list[str]) -> bool:
    """Return whether nothing new has come up for so long that few draws, if any, give a missed start."""
    quiet = max(2 * len(set(found)), 16)
    return len(found) > quiet and set(found[-quiet:]) <= set(found[:-quiet])
