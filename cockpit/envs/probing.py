"""The trial episodes that are played whenever an environment is opened."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from cockpit.envs.actions import Unparsable
from cockpit.envs.guessing import FILLER, NONSENSE, distinct, likely_actions
from cockpit.envs.interface import Action, Step
from cockpit.envs.observations import without_counters
from cockpit.envs.pool import STARTS_THAT_PROVE_AN_ACTION, EnvPool, Start
from cockpit.envs.prompting import check_fields
from cockpit.envs.refusals import RefusalSigns
from cockpit.envs.replies import TOKEN_REWARD
from cockpit.envs.schemas import is_finite
from cockpit.envs.stalling import StepRewards, compare
from cockpit.envs.starts import Starts, common_likeness, fingerprint, survey
from cockpit.errors import CockpitError, Outage
from cockpit.files import read_json, write_json

_SECONDS_TO_SURVEY = 20
_MOST_REPEATED, _TURNS_TO_FINISH = 3, 12


class EnvRecord:
    def __init__(self, file: Path | None) -> None:
        """Read the record from its file. Without a file, as in a check, nothing is kept."""
        self._file = file
        self._values: dict[str, Any] = (file and read_json(file)) or {}

    def kept(self, name: str, find: Callable[[], Any]) -> Any:
        if self._values.get(name) is None:
            self._values[name] = find()
        return self._values[name]

    def save(self) -> None:
        if self._file:
            write_json(self._file, self._values)


def nonsense_reply(env_pool: EnvPool) -> str:
    return "???" if env_pool.actions.is_text else json.dumps(NONSENSE)


class Probe:
    """Trial episodes that fill in the pool's findings, and the penalty and score that follow from them."""

    def __init__(self, env_pool: EnvPool, record: EnvRecord) -> None:
        self._env_pool = env_pool
        self._found = env_pool.findings
        self._record = record
        self._session = env_pool.sessions[0]
        self._start = env_pool.first_start
        self._outage: Outage | None = None

    def run(self) -> None:
        for name in self._env_pool.tasks:
            self._study_starts(name)
        self._found.first = self._env_pool.reset(self._session, self._start)
        accepted = self._study_actions()
        if self._env_pool.score in ("sum", "mean", "last"):
            self._study_stalling(accepted)

    def _study_starts(self, name: str) -> None:
        env_pool, found = self._env_pool, self._found
        task = env_pool.tasks[name]

        def reset(seed: int) -> Step:
            return env_pool.reset(self._session, Start(0, name, seed, 0))

        began = time.perf_counter()
        first, second, other, *later = steps = [reset(seed) for seed in (1, 1, 3, 1, 1, 1)]
        found.reset_seconds = (time.perf_counter() - began) / len(steps)
        check_fields(env_pool.env, first)
        likeness = common_likeness([first, second, *later])
        found.repeats[name] = likeness == "observation"

        def surveyed() -> Starts:
            if found.repeats[name] or task.key or not env_pool.env.match_starts:
                return Starts(likeness)
            seconds = _SECONDS_TO_SURVEY / len(env_pool.tasks)
            return survey(reset, self._session.close, seconds) or Starts(likeness)

        starts = Starts(**self._record.kept(f"starts of {name}", lambda: asdict(surveyed())))
        if starts.pool and {fingerprint(step, starts.likeness) for step in steps}.isdisjoint(starts.pool):
            raise CockpitError(
                "The environment no longer gives the starts that this run was trained on and evaluated with.",
                "Serve those again, or start a new run from this one's weights.",
            )
        found.starts[name] = starts
        if starts.pool:
            task.rows = starts.pool
        found.varies |= starts.likeness != "observation" or (
            not starts.pool and fingerprint(first) != fingerprint(other)
        )

    def _study_actions(self) -> dict[str, Step]:
        """Return the replies that were accepted as a first action, each with its step."""
        env_pool, found = self._env_pool, self._found
        nonsense = self._attempt(env_pool.actions.parse(nonsense_reply(env_pool)))
        signs = RefusalSigns.of(*nonsense) if nonsense else RefusalSigns()
        if env_pool.actions.is_text:  # Any text may be a real attempt, with a real price.
            signs = RefusalSigns(error_reward=signs.error_reward)
        found.refusals = signs
        tried = {env_pool.actions.write(action): self._attempt(action) for action in self._guesses()}
        if self._outage and not any([nonsense, *tried.values()]):
            raise self._outage
        accepted = {reply: both for reply, both in tried.items() if both and both[1].refusal is None}
        rewards = [both[1].reward or 0.0 for both in accepted.values()]
        # If no action earns anything else, what nonsense earned may be just the price of a step.
        if all(both[1].reward == signs.penalty for both in tried.values() if both):
            found.refusals = replace(signs, is_price=True)
        if accepted:
            found.valid_reply = max(accepted, key=lambda reply: accepted[reply][1].reward or 0.0)
            if env_pool.info.is_remote:
                self._vouch_for(env_pool.actions.parse(found.valid_reply))
        if env_pool.env.penalty is None and env_pool.score in ("sum", "mean", "last"):
            # Where steps have a price, a cheaper penalty would make nonsense the best policy.
            env_pool.penalty += min(0.0, max(rewards, default=signs.penalty or 0.0))
        return {reply: both[1] for reply, both in accepted.items()}

    def _guesses(self) -> list[Action]:
        env_pool, actions = self._env_pool, self._env_pool.actions
        guesses = likely_actions(env_pool.info.schema, actions.text_field, self._found.first, self._attempt)
        replies = [actions.write(action) for action in guesses if actions.can_write(action)]
        if not replies and actions.is_text:
            replies = [FILLER]
        if env_pool.env.example_action is not None:
            replies.insert(0, actions.write(env_pool.env.example_action))
        parsed = []
        for reply in replies:
            with suppress(Unparsable):
                parsed.append(actions.parse(reply))
        return distinct(parsed)

    def _vouch_for(self, action: Action) -> None:
        """Try an action at several starts, to know whether its later crash can be blamed on the server."""
        for number in range(STARTS_THAT_PROVE_AN_ACTION):
            start = replace(self._start, seed=1 + 2 * number)
            if (both := self._attempt(action, start)) and both[1].refusal is None:
                self._env_pool.remember_good(start, both[0], action)

    def _study_stalling(self, accepted: dict[str, Step]) -> None:
        env_pool, found = self._env_pool, self._found
        pay = {reply: step.reward or 0.0 for reply, step in accepted.items() if not step.done}
        paid = sorted((reply for reply in pay if pay[reply] > TOKEN_REWARD), key=pay.__getitem__)
        repeat = partial(self._repeat, turns=env_pool.env.max_turns, only_while_paid=True)
        plays = {reply: play for reply in paid[-_MOST_REPEATED:] if (play := repeat(reply))}
        if any(play.is_paid_repeatedly for play in plays.values()):
            turns = min(_TURNS_TO_FINISH, max(len(play.rewards) for play in plays.values()) - 1)
            others = [reply for reply in accepted if reply not in plays]
            plays |= {reply: play for reply in others if (play := self._repeat(reply, turns))}
        is_closed = is_finite(env_pool.info.schema) or env_pool.listed(found.first)
        found.stalling = compare(list(plays.values()), has_untried_actions=not is_closed)
        if env_pool.chooses_score:
            safe = self._record.kept("score", lambda: found.stalling.safe_score if found.stalling else "sum")
            env_pool.score = safe or "sum"
            found.is_score_in_doubt = safe is None

    def _repeat(self, reply: str, turns: int, only_while_paid: bool = False) -> StepRewards | None:
        env_pool = self._env_pool
        steps, runs_dry = list[Step](), False
        try:
            step = env_pool.reset(self._session, self._start)
            action = env_pool.adapted(env_pool.actions.parse(reply), step)
            while len(steps) < turns and not (steps and step.done):
                step = env_pool.step(self._session, action, step)
                is_unpaid = not step.done and (step.reward or 0.0) <= TOKEN_REWARD
                if runs_dry := step.refusal is not None or (only_while_paid and is_unpaid):
                    break
                steps.append(step)
        except Outage:
            return None
        seen = [without_counters(step.observation) for step in steps if not step.done]
        is_idle = len(seen) > 1 and seen[-1] == seen[-2]
        rewards = [step.reward or 0.0 for step in steps]
        return StepRewards(rewards, steps[-1].done, reply, is_idle, runs_dry) if steps else None

    def _attempt(self, action: Action, start: Start | None = None) -> tuple[Step, Step] | None:
        """Return a new episode's start and the step that `action` makes from it, or None in an outage."""
        first = self._env_pool.reset(self._session, start or self._start)
        began = time.perf_counter()
        try:
            step = self._env_pool.step(self._session, self._env_pool.adapted(action, first), first)
        except Outage as outage:  # One tool may be down while the others work.
            self._outage = outage
            return None
        self._found.step_seconds = time.perf_counter() - began
        return first, step
