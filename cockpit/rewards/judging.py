"""Rewards that ask another model: a judge, or a sequence classifier. A local one runs in a worker."""

import json
import math
import os
import random
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cache
from secrets import token_urlsafe
from typing import Any

from cockpit.data.rows import Message, Row, Unfit, conversation, text_of
from cockpit.endpoints.client import Endpoint
from cockpit.endpoints.protocol import Reply
from cockpit.errors import CockpitError, InputError, Paused, Situation
from cockpit.generation.serving import ServeRequest, serve
from cockpit.rewards.builtin import RewardModel
from cockpit.rewards.functions import Scores
from cockpit.rewards.judge import Judge, Rating
from cockpit.rollouts.episode import Turn
from cockpit.runs.digests import digest
from cockpit.runs.kept_answers import KeptAnswers, Reuse
from cockpit.usercode.outages import Wait, sleep
from cockpit.workers.protocol import Listener
from cockpit.workers.worker import Worker


@dataclass
class Hooks:
    wait: Wait = sleep
    spent: Callable[[str, int, int], None] = lambda name, calls, tokens: None
    reuse: Reuse = field(default_factory=Reuse)


class JudgeReward:
    def __init__(self, name: str, options: Judge, hooks: Hooks) -> None:
        self._name = name
        self._options = options
        self._hooks = hooks
        self._stack = ExitStack()
        self._threads = ThreadPoolExecutor(options.concurrency)
        self._opening = threading.Lock()
        self._waiting = threading.Lock()
        self._given_up = threading.Event()
        self._opened: tuple[Endpoint, KeptAnswers] | None = None

    def score(self, turns: Sequence[Turn], rows: Sequence[Row], groups: Sequence[int]) -> Scores:
        """Grade the turns. Equal replies of a group are graded once, so they cannot differ by chance."""
        replies = [json.dumps(self._shown(turn)) for turn in turns]
        members, used = defaultdict[int, list[int]](list), list[int]()
        for index, group in enumerate(groups):
            members[group].append(index)
        asked = []
        for group, indices in members.items():
            distinct = sorted({replies[index] for index in indices})
            random.Random(digest(rows[indices[0]]["prompt"], distinct)).shuffle(distinct)
            for some in [distinct] if self._options.mode == "group" else [[one] for one in distinct]:
                asked.append((group, rows[indices[0]], some))
        ratings = self._ask([(row, some) for _, row, some in asked], used)
        grades = {
            (group, one): grade
            for (group, _, some), found in zip(asked, ratings, strict=True)
            for one, grade in zip(some, found, strict=True)
        }
        own = [grades[pair] for pair in zip(groups, replies, strict=True)]
        scores = Scores({self._name: [grade.score for grade in own]})
        scores.extras = [{self._name: grade.reason} if grade.reason else {} for grade in own]
        scores.logged |= {f"{self._name}/calls": [len(used)], f"{self._name}/tokens": [sum(used)]}
        return scores

    def wins(self, duels: Sequence[tuple[Row, str, str]]) -> list[float]:
        """Return for each row the share of calls in which its first reply wins. A draw counts half.

        Each pair is shown in both orders, so that a judge which favours a position favours neither reply.
        """
        pairs = [
            (row, [json.dumps(ours), json.dumps(theirs)]) for row, ours, theirs in duels if ours != theirs
        ]
        ratings = self._ask([*pairs, *((row, some[::-1]) for row, some in pairs)], [])
        outcomes = [0.5 if a.score == b.score else float(a.score > b.score) for a, b in ratings]
        both = zip(outcomes[: len(pairs)], outcomes[len(pairs) :], strict=True)
        shares = ((as_first + 1 - as_second) / 2 for as_first, as_second in both)
        return [0.5 if ours == theirs else next(shares) for _, ours, theirs in duels]

    def close(self) -> None:
        self._given_up.set()
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._stack.close()

    def _shown(self, turn: Turn) -> Any:
        if len(turn.transcript) > 1:
            hidden = {"tool_call_id"}
            if not self._options.reads_reasoning:
                hidden.add("reasoning_content")
            return [{key: value for key, value in m.items() if key not in hidden} for m in turn.transcript]
        return turn.completion if self._options.reads_reasoning else turn.answer

    def _ask(self, asked: Sequence[tuple[Row, list[str]]], used: list[int]) -> list[list[Rating]]:
        """Make a call for each row and its replies, side by side. A failure pauses the run."""
        calls = [self._threads.submit(self._grades, row, some, used) for row, some in asked]
        try:
            return [call.result() for call in calls]
        except (Unfit, InputError, Paused) as error:
            self._given_up.set()
            cause = f"The judge gave no score: {getattr(error, 'cause', f'it {error}.')}"
            remedy = f"{getattr(error, 'remedy', '')} Wait until it works".strip()
            raise Paused(cause, remedy, then_retry=True) from error
        finally:
            self._hooks.spent(self._name, len(used), sum(used))

    def _grades(self, row: Row, some: list[str], used: list[int]) -> list[Rating]:
        """Grade some replies, and add to `used` the tokens of each call that is answered."""
        endpoint, kept = self._open()
        options = self._options
        replies = list(map(json.loads, some))
        prompt = options.prompt(row, replies)

        def read(reply: Reply) -> list[Rating]:
            used.append(reply.prompt_tokens + reply.completion_tokens)
            if reply.is_clipped:
                raise ValueError(f"its answer was cut at max_tokens ({options.max_tokens})")
            return options.grades(reply.content, replies)

        if known := kept.get(prompt):
            return [Rating(*grade) for grade in known]
        if self._given_up.is_set():
            raise Paused("another call has failed.")
        try:
            grades = endpoint.chat(prompt, {}, read, options.max_tokens, temperature=0)
        except Unfit:  # The replies may be too long together.
            if len(some) == 1:
                raise
            return [grade for one in some for grade in self._grades(row, [one], used)]
        kept.put(prompt, grades)
        return grades

    def _open(self) -> tuple[Endpoint, KeptAnswers]:
        with self._opening:
            if self._opened is None:
                if self._given_up.is_set():
                    raise Paused("another call has failed.")
                options = self._options
                url, key = (options.url, None) if options.url else self._serve()
                name = options.model if options.url else None
                endpoint = Endpoint(url, name, options.key_env, options.patience, self._back_off, key)
                listed = self._stack.enter_context(closing(endpoint)).model()
                identity = ["judge", options.url and endpoint.url, listed["id"], listed.get("fingerprint")]
                kept = KeptAnswers(identity, bool(listed.get("fingerprint")), self._hooks.reuse)
                self._opened = endpoint, self._stack.enter_context(closing(kept))
            return self._opened

    def _serve(self) -> tuple[str, str]:
        """Serve a local judge, and return its URL and key."""
        assert self._options.model
        request = ServeRequest(self._options.model, token_urlsafe(24))
        worker = self._stack.enter_context(closing(_worker()))
        return next(worker.parts(Listener(), serve, request)), request.key

    def _back_off(self, seconds: float, reason: str) -> None:
        """Wait before a retry. Only one of the waiting calls reports the wait."""
        if self._waiting.acquire(blocking=False):
            try:
                self._hooks.wait(seconds, reason)
            finally:
                self._waiting.release()
        else:
            self._given_up.wait(seconds)
        if self._given_up.is_set():
            raise Paused(reason)


class ClassifierReward:
    def __init__(self, name: str, model: str, options: RewardModel) -> None:
        self._name = name
        self._model = model
        self._options = options
        self._lock = threading.Lock()
        self._worker: Worker | None = None

    def score(self, turns: Sequence[Turn], rows: Sequence[Row], groups: Sequence[int]) -> Scores:
        conversations = []
        for turn, row in zip(turns, rows, strict=True):
            prompt = [{"role": m["role"], "content": text_of(m)} for m in conversation(row["prompt"], None)]
            reply = turn.completion if self._options.reads_reasoning else turn.answer
            conversations.append([*prompt, {"role": "assistant", "content": reply}])
        with self._lock:
            self._worker = self._worker or _worker()
            scores = self._worker.call(Listener(), _classify, self._model, self._options.label, conversations)
        if not all(map(math.isfinite, scores)):
            raise CockpitError(f"The reward model {self._model} gave a score that is not finite.")
        return Scores({self._name: [*scores]}, [{} for _ in turns])

    def close(self) -> None:
        if self._worker:
            self._worker.close()


def _worker() -> Worker:
    """Start a worker on this process's own device."""
    return Worker("reward-model", dict(os.environ), Situation(advice_on_memory="Use a smaller reward model."))


def _classify(_: Listener, name: str, label: str | None, conversations: list[list[Message]]) -> list[float]:
    return list(_classifier(name, label).scores(conversations))


@cache
def _classifier(name: str, label: str | None) -> Any:
    from cockpit.models.classifier import Classifier

    return Classifier(name, label)
