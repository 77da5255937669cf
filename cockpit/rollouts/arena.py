"""Playing many episodes at once, and riding out outages."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from cockpit.envs.interface import Outage
from cockpit.envs.world import Start, World
from cockpit.errors import Paused
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.game import Game
from cockpit.rollouts.task import Progress

Result = TypeVar("Result")
Player = Callable[[Sequence[Game]], list[Turn]]
"""Gives the next turn of each game."""

_LONGEST_WAIT = 15


class Arena:
    def __init__(self, world: World, wait: Callable[[float, str], None]) -> None:
        """`wait` sleeps through a back-off, given its length and its reason."""
        self._world, self._wait = world, wait
        self._failing_since: float | None = None
        self._failures = 0
        self._redraws = any(some.pool and not some.per_connection for some in world.findings.starts.values())
        self._most_at_once = len(world.sessions)
        self.dropped = 0

    def play(
        self, starts: Sequence[Start], player: Player, max_turns: int, progress: Progress = lambda _: None
    ) -> list[Episode]:
        return [game.episode() for game in self.games(starts, player, max_turns, progress)]

    def games(
        self, starts: Sequence[Start], player: Player, max_turns: int, progress: Progress = lambda _: None
    ) -> list[Game]:
        """A finished game for each start, in order. One that an outage cuts short is played again."""
        waiting, free = deque(range(len(starts))), list(self._world.sessions)
        live: dict[int, Game] = {}
        finished: dict[int, Game] = {}
        while waiting or live:
            outages: list[Outage] = []
            room = min(len(waiting), self._most_at_once - len(live))
            seats = [(waiting.popleft(), free.pop(0)) for _ in range(room)]
            games = self._each([partial(Game, self._world, seat, starts[i], max_turns) for i, seat in seats])
            for (index, seat), game in zip(seats, games, strict=True):
                if isinstance(game, Outage):
                    outages.append(game)
                    waiting.append(index)
                    free.append(seat)
                else:
                    live[index] = game
            turns = player(list(live.values())) if live else []
            results = self._each(
                [partial(g.take, turn) for g, turn in zip(live.values(), turns, strict=True)]
            )
            for index, outage in zip(list(live), results, strict=True):
                if outage:
                    outages.append(outage)
                    waiting.append(index)
                    self.dropped += 1
                elif live[index].is_over:
                    finished[index] = live[index]
                    self._failing_since, self._failures = None, 0
                else:
                    continue
                free.insert(0, live.pop(index).session)
            if any(results) and self._redraws:
                # Resetting in search of a start opens episodes, and a server may drop the oldest for them.
                self._most_at_once = max(self._most_at_once // 2, 1)
            if outages and not live:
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
        if len(calls) < 2 or not self._world.form.is_remote:
            return list(map(attempt, calls))
        with ThreadPoolExecutor(len(calls)) as pool:
            return list(pool.map(attempt, calls))

    def _back_off(self, outage: Outage) -> None:
        self._failing_since = self._failing_since or time.monotonic()
        if self._failures and time.monotonic() - self._failing_since >= self._world.env.patience:
            remedy = f"{outage.remedy} Resume the run when the server is back.".strip()
            raise Paused(f"The environment stayed down: {outage.cause}", remedy)
        self._wait(min(0.25 * 2**self._failures, _LONGEST_WAIT), outage.cause)
        self._failures += 1
        if self._world.revive:
            self._world.revive()
