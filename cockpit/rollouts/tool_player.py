"""Episodes in which the model calls the user's tools, until it answers without a call."""

import sys
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import count
from typing import Any

from cockpit.config.job import Rl
from cockpit.data.kinds import as_written, has_prompt
from cockpit.data.rows import Message, Refused, Unfit, conversation, joined, subject_of
from cockpit.data.seeds import digest
from cockpit.data.user_processes import Overdue, UserProcesses
from cockpit.errors import InputError, Outage
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.outages import BackOff, Wait
from cockpit.rollouts.players import Player, Problem, play_through_outages
from cockpit.rollouts.task import Policy, Progress
from cockpit.rollouts.toolbox import StateLost, Toolbox, no_result
from cockpit.text import counted

Ask = tuple[list[Message], int | None]
Playing = Generator[Ask | Future[Any], Future[Any], Episode]
"""Yields a prompt with its seed, or a call of the user's code, and is sent its future once that is done."""


class ToolPlayer(Player):
    def __init__(self, references: Sequence[str], rl: Rl, has_rewards: bool, wait: Wait) -> None:
        workers, load = rl.concurrency if rl.concurrency > 1 else 0, partial(Toolbox, references, rl.timeout)
        self._processes = processes = UserProcesses(load, workers, {"tools": list(references)}, rl.timeout)
        self._rl, self._wait = rl, wait
        self._numbers, self._threads = count(), ThreadPoolExecutor(rl.concurrency)
        self.tools, self.has_reward = processes.read("schemas"), processes.read("has_reward")
        self._has_state = processes.read("has_state")
        self.columns = ["environments"] if self._has_state else []
        reason = processes.why_alone
        self.notes = {"tool turns": f"The tools' calls take turns, because {reason}."} if reason else {}
        if not (has_rewards or self.has_reward):
            self.close()
            raise InputError("Nothing scores the episodes.", "Add [[rewards]], or get_reward.", key="rewards")

    def play(self, policy: Policy, problems: Sequence[Problem], progress: Progress) -> list[Episode]:
        outages = BackOff(self._rl.patience, self._wait)
        return play_through_outages(partial(self._attempt, policy, progress), problems, outages)

    def _attempt(self, policy: Policy, progress: Progress, problems: list[Problem]) -> list[Episode | Outage]:
        playing = list(map(self._episode, problems))
        episodes, asking, waiting = dict[int, Episode | Outage](), dict[int, Ask](), dict[Future[Any], int]()

        def advance(index: int, done: Any) -> None:
            try:
                step = playing[index].send(done)
            except StopIteration as end:
                episodes[index] = end.value
            except Outage as outage:
                episodes[index] = outage
            except StateLost:
                playing[index] = self._episode(problems[index])
                advance(index, None)
            else:
                waiting.update({step: index}) if isinstance(step, Future) else asking.update({index: step})

        for index in range(len(problems)):
            advance(index, None)
        while asking or waiting:
            progress(len(episodes) / len(problems))
            # Where sampling can repeat, all ask together, so that batches do not depend on timing.
            if asking and not (policy.is_repeatable and waiting):
                order = sorted(asking)
                conversations, seeds = zip(*map(asking.pop, order), strict=True)
                rows = [problems[index].row | {"tools": self.tools} for index in order]
                turns = policy.submit(conversations, None if None in seeds else seeds, rows)
                waiting |= zip(turns, order, strict=True)
            policy.wait(list(waiting))
            for future in [future for future in waiting if future.done()]:
                advance(waiting.pop(future), future)
        return [episodes[index] for index in range(len(problems))]

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._processes.close()

    def _episode(self, problem: Problem) -> Playing:
        number, turns, failures, cut = next(self._numbers), list[Turn](), list[bool](), None

        def run(function: Any, *arguments: Any) -> Future[Any]:
            slot = number % self._rl.concurrency
            return self._threads.submit(self._processes.call, slot, function, number, *arguments)

        begun = yield run(Toolbox.begin, as_written(problem.row), problem.start)
        messages = opening = _opening(problem, begun.result())
        while cut is None:
            reply = yield messages, None if problem.seed is None else digest(problem.seed, len(turns))
            if isinstance(reply.exception(), Unfit):
                cut = f"out of room: {reply.exception()}"
                break
            turns.append(turn := reply.result())
            for place, call in enumerate(turn.tool_calls):
                call.setdefault("id", f"call{len(turns):03}{place:02}")
            messages = [*messages, turn.as_message()]
            for call in turn.tool_calls:
                name = call["function"]["name"]
                called = yield run(Toolbox.call, name, call["function"]["arguments"])
                if isinstance(overdue := called.exception(), Overdue):
                    if self._has_state:  # The instances have gone with their worker.
                        return Episode(0, subject_of(opening), turns, error=overdue.cause, is_failure=True)
                    print(overdue.cause, file=sys.stderr, flush=True)
                    shown, has_failed = no_result(self._rl.timeout), True
                else:
                    shown, has_failed = called.result()
                messages.append({"role": "tool", "name": name, "tool_call_id": call["id"], "content": shown})
                failures.append(has_failed)
            if not turn.tool_calls:
                break
            if len(turns) == self._rl.max_turns:
                cut = f"unfinished after {counted(len(turns), 'turn')}"
        rewards, state = (yield run(Toolbox.end)).result()
        episode = Episode(0, subject_of(opening), turns or [Turn.written(subject_of(opening), "")])
        if (is_refused := isinstance(reply.exception(), Refused)) or not turns:
            episode.error = f"The server {reply.exception()}." if is_refused else f"The prompt is {cut}."
            episode.is_failure = True
            return episode
        episode.rewards, episode.reward = dict(rewards), sum(rewards.values()) if rewards else None
        episode.reply = turns[-1].saying("" if turns[-1].tool_calls else turns[-1].content)
        episode.reply.transcript, episode.columns = messages[len(opening) :], {"environments": state}
        episode.reply.completion_ids = [token for turn in turns for token in turn.completion_ids]
        episode.extra = {"cut": cut} if cut else {}
        episode.metrics = {"tools/call_frequency": len(failures), "cut_ratio": bool(cut)}
        episode.metrics |= {"tools/failure_frequency": sum(failures) / len(failures)} if failures else {}
        return episode


def _opening(problem: Problem, added: str) -> list[Message]:
    """As in TRL, what `reset` returns goes at the end of the last message."""
    if not has_prompt(problem.row):
        if not added:
            raise InputError(f"A row has no prompt, and reset returned none: {problem.subject}", key="data")
        return conversation([{"role": "user", "content": added}], problem.system)
    *earlier, last = conversation(problem.row["prompt"], problem.system)
    return [*earlier, joined(last, last | {"content": added}, gap="") if added else last]
