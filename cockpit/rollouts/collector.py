"""Playing many episodes at once, and riding out outages."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from cockpit.envs.interface import Outage
from cockpit.envs.pool import EnvPool, Start
from cockpit.errors import Paused
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.live_episode import LiveEpisode
from cockpit.rollouts.task import Progress

Result = TypeVar("Result")
Actor = Callable[[Sequence[LiveEpisode]], list[Turn]]
"""Gives the next turn of each episode."""

_LONGEST_WAIT = 15


class RolloutCollector:
    def __init__(self, env_pool: EnvPool, wait: Callable[[float, str], None]) -> None:
        """`wait` sleeps through a back-off, given its length and its reason."""
        self._env_pool, self._wait = env_pool, wait
        self._failing_since: float | None = None
        self._failures = 0
        self._redraws = any(
            some.pool and not some.per_connection for some in env_pool.findings.starts.values()
        )
        self._most_at_once = len(env_pool.sessions)
        self.dropped = 0

    def play(
        self, starts: Sequence[Start], actor: Actor, max_turns: int, progress: Progress = lambda _: None
    ) -> list[Episode]:
        return [live.episode() for live in self.run(starts, actor, max_turns, progress)]

    def run(
        self, starts: Sequence[Start], actor: Actor, max_turns: int, progress: Progress = lambda _: None
    ) -> list[LiveEpisode]:
        """A finished episode for each start, in order. One that an outage cuts short is played again."""
        waiting, free = deque(range(len(starts))), list(self._env_pool.sessions)
        running: dict[int, LiveEpisode] = {}
        finished: dict[int, LiveEpisode] = {}
        while waiting or running:
            outages: list[Outage] = []
            free_count = min(len(waiting), self._most_at_once - len(running))
            opening = [(waiting.popleft(), free.pop(0)) for _ in range(free_count)]
            played = self._each(
                [
                    partial(LiveEpisode, self._env_pool, session, starts[i], max_turns)
                    for i, session in opening
                ]
            )
            for (index, session), live in zip(opening, played, strict=True):
                if isinstance(live, Outage):
                    outages.append(live)
                    waiting.append(index)
                    free.append(session)
                else:
                    running[index] = live
            turns = actor(list(running.values())) if running else []
            results = self._each(
                [partial(g.take, turn) for g, turn in zip(running.values(), turns, strict=True)]
            )
            for index, outage in zip(list(running), results, strict=True):
                if outage:
                    outages.append(outage)
                    waiting.append(index)
                    self.dropped += 1
                elif running[index].is_over:
                    finished[index] = running[index]
                    self._failing_since, self._failures = None, 0
                else:
                    continue
                free.insert(0, running.pop(index).session)
            if any(results) and self._redraws:
                # Resetting in search of a start opens episodes, and a server may drop the oldest for them.
                self._most_at_once = max(self._most_at_once // 2, 1)
            if outages and not running:
                self._back_off(outages[-1])
            progress(len(finished) / len(starts))
        return [finished[index] for index in range(len(starts))]

    def _each(self, calls: Sequence[Callable[[], Result]]) -> list[Result | Outage]:
        def attempt(call: Callable[[], Result]) -> Result | Outage:
            try:
                return call()
            except Outage as outage:
                return outage

        # A Python environment runs in order on one thread, which keeps a run repeatable.
        if len(calls) < 2 or not self._env_pool.info.is_remote:
            return list(map(attempt, calls))
        with ThreadPoolExecutor(len(calls)) as pool:
            return list(pool.map(attempt, calls))

    def _back_off(self, outage: Outage) -> None:
        self._failing_since = self._failing_since or time.monotonic()
        if self._failures and time.monotonic() - self._failing_since >= self._env_pool.env.patience:
            remedy = f"{outage.remedy} Resume the run when the server is back.".strip()
            raise Paused(f"The environment stayed down: {outage.cause}", remedy)
        self._wait(min(0.25 * 2**self._failures, _LONGEST_WAIT), outage.cause)
        self._failures += 1
        if self._env_pool.revive:
            self._env_pool.revive()
