"""Playing many episodes at once, and riding out outages."""

import threading
from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any

from cockpit.envs.pool import EnvPool, Start
from cockpit.errors import Outage
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.live_episode import LiveEpisode
from cockpit.rollouts.outages import BackOff, Wait, sleep
from cockpit.rollouts.task import Progress


@dataclass
class Actor:
    reply: Callable[[Sequence[LiveEpisode]], list[Future[Turn]]]
    """Gives the next turn of each episode."""
    wait: Callable[[Collection[Future[Any]]], object] = lambda futures: wait(futures, None, FIRST_COMPLETED)
    in_lockstep: bool = True
    """All episodes ask for their turns together, so that batches do not depend on timing."""

    @classmethod
    def scripted(cls, reply: Callable[[Sequence[LiveEpisode]], list[Turn]]) -> "Actor":
        return cls(lambda played: [_now(lambda turn: turn, turn) for turn in reply(played)])


@dataclass(eq=False)
class Played:
    """Of one call, by the index of each start."""

    waiting: deque[int]
    slots: dict[int, int] = field(default_factory=dict)
    """The session of each that is running."""
    episodes: dict[int, LiveEpisode] = field(default_factory=dict)
    calls: dict[Future[Any], int] = field(default_factory=dict)
    replies: dict[Future[Turn], int] = field(default_factory=dict)
    ready: list[int] = field(default_factory=list)
    outage: Outage | None = None
    """The last one, until an episode has finished or it has been waited out."""
    dropped: int = 0


class RolloutCollector:
    """Several threads may play at once. They share the sessions, and whoever came first goes first."""

    def __init__(self, env_pool: EnvPool, wait: Wait = sleep) -> None:
        self._env_pool = env_pool
        self._outages = BackOff(env_pool.env.patience, wait, "The environment")
        self._redraws = any(
            some.pool and not some.per_connection for some in env_pool.findings.starts.values()
        )
        self._most_at_once = len(env_pool.sessions)
        self._threads = ThreadPoolExecutor(self._most_at_once)
        self._lock, self._reviving = threading.Lock(), threading.Lock()
        self._callers: list[Played] = []
        self._change = Future[None]()

    def play(
        self, starts: Sequence[Start], actor: Actor, max_turns: int, progress: Progress = lambda _: None
    ) -> list[Episode]:
        return [live.episode() for live in self.run(starts, actor, max_turns, progress)[0]]

    def run(
        self, starts: Sequence[Start], actor: Actor, max_turns: int, progress: Progress = lambda _: None
    ) -> tuple[list[LiveEpisode], int]:
        """A finished episode for each start, in order, and how many an outage cut short on the way."""
        played = Played(deque(range(len(starts))))
        with self._lock:
            self._callers.append(played)
        try:
            while played.waiting or played.slots:
                change = self._change
                if not (actor.in_lockstep and (played.calls or played.replies)):
                    progress(1 - (len(played.waiting) + len(played.slots)) / len(starts))
                    self._open(played, starts, max_turns)
                    if played.ready and not (actor.in_lockstep and played.calls):
                        ready, played.ready = sorted(played.ready), []
                        turns = actor.reply([played.episodes[index] for index in ready])
                        played.replies |= zip(turns, ready, strict=True)
                pending: list[Future[Any]] = [*played.calls, *played.replies]
                actor.wait(pending + [change] * (not pending or not actor.in_lockstep))
                self._take_in(played)
        finally:
            wait(played.calls)  # a session must be idle before another episode gets it
            with self._lock:
                self._callers.remove(played)
                self._announce()
        return [played.episodes[index] for index in range(len(starts))], played.dropped

    def _open(self, played: Played, starts: Sequence[Start], max_turns: int) -> None:
        """After an outage, only once the running episodes have shown whether the server works."""
        if played.outage and played.slots:
            return
        if played.outage:
            self._back_off(played.outage)
            played.outage = None
        with self._lock:
            taken = {slot for caller in self._callers for slot in caller.slots.values()}
            free = [slot for slot in range(len(self._env_pool.sessions)) if slot not in taken]
            is_next = next((caller for caller in self._callers if caller.waiting), None) is played
            room = min(self._most_at_once - len(taken), len(played.waiting)) if is_next else 0
            opening = {played.waiting.popleft(): slot for slot in free[: max(room, 0)]}
            played.slots |= opening
            if opening:
                self._announce()
        for index, slot in opening.items():
            session = self._env_pool.sessions[slot]
            call = self._call(LiveEpisode, self._env_pool, session, starts[index], max_turns, index)
            played.calls[call] = index

    def _take_in(self, played: Played) -> None:
        for reply in [reply for reply in played.replies if reply.done()]:
            index = played.replies.pop(reply)
            played.calls[self._call(played.episodes[index].take, reply.result())] = index
        for call in [call for call in played.calls if call.done()]:
            index = played.calls.pop(call)
            try:
                live = played.episodes[index] = call.result() or played.episodes[index]
            except Outage as outage:
                self._drop(played, index, outage)
                continue
            if live.is_over:
                self._outages.note_success()
                played.outage = None
                self._free(played, index)
            else:
                played.ready.append(index)

    def _drop(self, played: Played, index: int, outage: Outage) -> None:
        """The episode is played again from its start."""
        if played.episodes.pop(index, None):
            played.dropped += 1
            if self._redraws and not played.outage:
                # Resetting in search of a start opens episodes, and a server may drop the oldest for them.
                self._most_at_once = max(self._most_at_once // 2, 1)
        played.outage = outage
        played.waiting.append(index)
        self._free(played, index)

    def _free(self, played: Played, index: int) -> None:
        with self._lock:
            del played.slots[index]
            self._announce()

    def _announce(self) -> None:
        change, self._change = self._change, Future()
        change.set_result(None)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        if self._env_pool.info.is_concurrent:
            return self._threads.submit(function, *arguments)
        return _now(function, *arguments)

    def _back_off(self, outage: Outage) -> None:
        self._outages.wait_out(outage)
        if self._env_pool.revive:
            with self._reviving:
                self._env_pool.revive()


def _now(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    future = Future[Any]()
    try:
        future.set_result(function(*arguments))
    except Outage as outage:
        future.set_exception(outage)
    return future
