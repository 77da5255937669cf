"""`rl.lag`: the next steps' rollouts, each on a thread, while this step is trained."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress

from cockpit.data.rows import Message, Row
from cockpit.rollouts.episode import Turn
from cockpit.rollouts.scheduler import Policy
from cockpit.rollouts.task import Batch

Collect = Callable[[Policy], Batch]


class Prefetcher:
    """The steps that are being played ahead. None is saved, so a resumed run plays them again."""

    def __init__(self, lag: int) -> None:
        self._lag = lag
        self._steps: dict[int, _Step] = {}

    def batch(self, policy: Policy, step: int, last_step: int, plan: Callable[[int], Collect]) -> Batch:
        """Return a step's batch, and start the next ones. `plan` is called on this thread, in step order."""
        for ahead in range(step, max(min(step + self._lag, last_step), step) + 1):
            if ahead not in self._steps:
                self._steps[ahead] = _Step(policy, plan(ahead))
        policy.wait([self._steps[step].batch])
        batch = self._steps[step].batch.result()
        del self._steps[step]
        if following := self._steps.get(step + 1):
            # Once it has been sampled, its rewards can be waited for during the update.
            policy.wait([following.has_asked, following.batch])
        return batch

    def finish(self, policy: Policy) -> None:
        """Let all steps end, to free rewards and environment for evaluation. A failure waits for its step."""
        for step in self._steps.values():
            policy.wait([step.batch])

    def discard(self, cancel_requests: Callable[[], None]) -> None:
        batches, self._steps = [step.batch for step in self._steps.values()], {}
        while wait(batches, timeout=0.02).not_done:
            cancel_requests()


class _Step:
    """One step's rollouts on a thread, to which this object is also the policy."""

    def __init__(self, policy: Policy, collect: Collect) -> None:
        self._policy = policy
        self.is_repeatable = False
        self.wait = policy.wait
        self.has_asked = Future[None]()
        self.batch = Future[Batch]()
        threading.Thread(target=self._run, args=[collect], daemon=True).start()

    def submit(
        self, conversations: Sequence[list[Message]], seeds: Sequence[int] | None, rows: Sequence[Row] = ()
    ) -> list[Future[Turn]]:
        turns = self._policy.submit(conversations, seeds, rows)
        with suppress(InvalidStateError):  # The step may have asked before.
            self.has_asked.set_result(None)
        return turns

    def overflow(self, messages: list[Message], *, greedy: bool = False) -> int:
        return self._policy.overflow(messages, greedy=greedy)

    def _run(self, collect: Collect) -> None:
        try:
            self.batch.set_result(collect(self))
        except BaseException as error:
            self.batch.set_exception(error)
