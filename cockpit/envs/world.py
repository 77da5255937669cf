"""An open environment with its settings, and what a few trial episodes show about it."""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from cockpit.envs.actions import ActionFormat, Unparsable
from cockpit.envs.interface import Action, Environment, Outage, Session, Step
from cockpit.envs.prompting import check_fields, instructions, is_refused
from cockpit.envs.schemas import Undrawable, draw
from cockpit.spec.env import Env

NONSENSE = '{"no_such_action": true}'


@dataclass
class Findings:
    repeats: dict[str, bool] = field(default_factory=dict)
    """By task: whether one seed gives one start."""
    varies: bool = False
    reset_seconds: float = 0.0
    step_seconds: float = 0.0
    valid_reply: str | None = None
    refusal_reward: float | None = None
    """What the server pays for nonsense, where that is its only sign of refusing."""


class World:
    def __init__(self, env: Env, environment: Environment, revive: Callable[[], None] | None = None) -> None:
        self.env, self.form, self.revive = env, environment.form, revive
        self.actions = ActionFormat.of(env, self.form.schema, self.form.is_remote)
        self.system = instructions(env, self.actions, self.form.schema)
        self.sessions = [environment.session() for _ in range(self.form.capacity)]
        self.findings = Findings()
        self.penalty = -0.1 if env.penalty is None else env.penalty
        self._known_good: tuple[str, int, Action] | None = None

    def reset(self, session: Session, task: str, seed: int) -> Step:
        return session.reset(self.env.task_arguments[task], seed)

    def step(self, session: Session, action: Action) -> Step:
        step = session.step(action)
        is_penalty = step.reward is not None and step.reward == self.findings.refusal_reward
        if step.refusal is None and (is_penalty or is_refused(self.env, step)):
            step.refusal = ""  # the observation says why
        return step

    def remember_good(self, task: str, seed: int, action: Action) -> None:
        self._known_good = task, seed, action

    def require_working(self, session: Session) -> None:
        """After a crash: was it the action, or does the server now fail at what it used to accept?"""
        task, seed, action = self._known_good or (next(iter(self.env.task_arguments)), 0, None)
        self.reset(session, task, seed)
        if action is not None and (step := session.step(action)).crashed:
            raise Outage(f"The server fails on an action that it accepted before: {step.refusal}")

    def random_reply(self, chance: random.Random, filler: str | None = None) -> str | None:
        try:
            return self.actions.write(draw(self.form.schema or {}, chance, filler))
        except (Undrawable, KeyError):
            return None

    def study(self) -> None:
        session, found, tasks = self.sessions[0], self.findings, list(self.env.task_arguments)
        for task in tasks:
            began = time.perf_counter()
            starts = [self.reset(session, task, seed) for seed in (1, 1, 3, 1)]
            found.reset_seconds = (time.perf_counter() - began) / len(starts)
            check_fields(self.env, starts[0])
            found.repeats[task] = starts[0].observation == starts[1].observation == starts[3].observation
            found.varies |= starts[0].observation != starts[2].observation
        nonsense = None if self.actions.is_text else self._trial(tasks[0], NONSENSE)
        only_penalized = nonsense and nonsense.refusal is None and (nonsense.reward or 0) < 0
        penalty = nonsense.reward if nonsense and only_penalized else None
        trials = {reply: self._trial(tasks[0], reply) for reply in self._likely_valid()}
        accepted = {
            reply: step.reward or 0.0 for reply, step in trials.items() if step and step.refusal is None
        }
        # If no action earns anything else, that reward is just the price of a step.
        if any(reward != penalty for reward in accepted.values()):
            found.refusal_reward = penalty
        accepted = {reply: reward for reply, reward in accepted.items() if reward != found.refusal_reward}
        if accepted:
            found.valid_reply = max(accepted, key=accepted.__getitem__)
            self.remember_good(tasks[0], 1, self.actions.parse(found.valid_reply))
        if self.env.penalty is None and self.env.score in ("sum", "mean", "last"):
            # Where steps have a price, a cheaper penalty would make nonsense the best policy.
            self.penalty += min(0.0, max(accepted.values(), default=penalty or 0.0))

    def close(self) -> None:
        for session in self.sessions:
            session.close()

    def _likely_valid(self) -> list[str]:
        example = self.env.example_action
        given: list[Any] = [] if example is None else [self.actions.write(example)]
        drawn = [self.random_reply(random.Random(seed), "hello") for seed in range(8)]
        return list(dict.fromkeys(filter(None, given + drawn + ["hello"] * self.actions.is_text)))

    def _trial(self, task: str, reply: str) -> Step | None:
        self.reset(self.sessions[0], task, 1)
        began = time.perf_counter()
        with suppress(Unparsable):
            step = self.step(self.sessions[0], self.actions.parse(reply))
            self.findings.step_seconds = time.perf_counter() - began
            return step
        return None
