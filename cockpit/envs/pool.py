"""An open environment with its settings, and with what the probe found out about it."""

import random
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import cycle, islice

from cockpit.config.env import Env
from cockpit.envs.actions import ActionFormat
from cockpit.envs.guessing import listed_actions, still_listed
from cockpit.envs.interface import Action, Environment, Session, Step
from cockpit.envs.observations import goal_of, strings_in, with_metadata
from cockpit.envs.prompting import instructions, is_refused
from cockpit.envs.refusals import RefusalSigns
from cockpit.envs.schemas import Undrawable, draw, fits, is_finite
from cockpit.envs.stalling import Score, StallingTrial
from cockpit.envs.starts import Starts, fingerprint
from cockpit.envs.tasks import EnvTask
from cockpit.errors import Outage
from cockpit.runs.digests import digest

_TRIES_AFTER_A_CRASH = 8
STARTS_THAT_PROVE_AN_ACTION = 4
_WORDS_OF_A_TASK = 6


@dataclass(frozen=True)
class Start:
    group: int
    task: str
    seed: int
    place: int | None = None
    """The place of the start's row, in a task that has rows. By default the seed chooses."""


@dataclass
class Findings:
    first: Step = field(default_factory=Step)
    """A start of the first task."""
    repeats: dict[str, bool] = field(default_factory=dict)
    """Whether one seed gives one start, for each task."""
    varies: bool = False
    """Whether the seed changes the start."""
    starts: dict[str, Starts] = field(default_factory=dict)
    reset_seconds: float = 0.0
    step_seconds: float = 0.0
    valid_reply: str | None = None
    refusals: RefusalSigns = field(default_factory=RefusalSigns)
    stalling: StallingTrial | None = None
    is_score_in_doubt: bool = False
    """Stalling wins under the default score, and no other is plainly right."""


class EnvPool:
    def __init__(
        self,
        env: Env,
        environment: Environment,
        tasks: dict[str, EnvTask],
        revive: Callable[[], None] | None = None,
    ) -> None:
        self.env = env
        self.info = environment.info
        self.tasks = tasks
        self.revive = revive
        self.actions = ActionFormat.of(env, self.info.schema, self.info.is_remote)
        self.system = instructions(env, self.actions, self.info.schema)
        self.sessions = [environment.session() for _ in range(self.info.capacity)]
        self.findings = Findings()
        self.penalty = -0.1 if env.penalty is None else env.penalty
        self.score: Score = "sum" if env.score == "auto" else env.score
        self._known_good = deque[tuple[Start, Action]](maxlen=3)
        self._earliest_good: tuple[Start, Action] | None = None
        self._accepted_at: dict[int, set[str]] = {}
        """The starts at which a first action was accepted, by the action's digest."""

    @property
    def first_start(self) -> Start:
        return Start(0, next(iter(self.tasks)), 1, 0)

    @property
    def chooses_score(self) -> bool:
        """Return whether the probe picks the score. A Python class is written for cockpit's sum."""
        return self.env.score == "auto" and self.info.is_remote

    def reset(self, session: Session, start: Start) -> Step:
        task, starts = self.tasks[start.task], self.findings.starts.get(start.task)
        place = start.seed if start.place is None else start.place

        def reset(seed: int) -> Step:
            step = self._with_metadata(session.reset(task.reset_arguments(place), seed))
            step.refusal = None  # An error in the first observation is part of the task.
            return _described(step, task.descriptions.get(str(task.row(place)) if task.key else ""))

        if starts and starts.pool:
            return starts.reach(task.row(place), start.seed, reset, session.close)
        return reset(start.seed)

    def step(self, session: Session, action: Action, before: Step) -> Step:
        """Play an action, and judge if it was refused. `before` is the last step that showed something."""
        step = self._with_metadata(session.step(action))
        step.refusal = self.findings.refusals.refusal(before, step, lambda: self._is_valid(action, before))
        if step.refusal is None and is_refused(self.env, step):
            step.refusal = ""  # The observation says why.
        return step

    def listed(self, step: Step) -> list[Action]:
        listed = listed_actions(step, self.info.schema, self.actions.text_field)
        return [action for action in listed if self.actions.can_write(action)]

    def adapted(self, action: Action, start: Step) -> Action:
        """Adapt one of the probe's actions to a start that may list others."""
        return still_listed(action, self.listed(self.findings.first), self.listed(start))

    def remember_good(self, start: Start, first: Step, action: Action) -> None:
        if self.info.is_remote:
            self._known_good.appendleft((start, action))
            self._earliest_good = self._earliest_good or (start, action)
            self._accepted_at.setdefault(digest(action), set()).add(fingerprint(first))

    def require_working(self, session: Session) -> None:
        """After a crash, raise Outage if the server now fails at an action that it used to accept.

        An action may suit only some rows, so its crash counts only at a start where it worked before, or if
        it has worked at several.
        """
        proof, known = None, [*self._known_good, *filter(None, [self._earliest_good])]
        if not known:
            self.reset(session, self.first_start)
        for start, action in islice(cycle(known), _TRIES_AFTER_A_CRASH):
            first, accepted_at = self.reset(session, start), self._accepted_at.get(digest(action), set())
            listed = self.listed(first)
            step = session.step(action if action in listed or not listed else listed[0])
            if not step.crashed:
                return
            if listed or fingerprint(first) in accepted_at or len(accepted_at) >= STARTS_THAT_PROVE_AN_ACTION:
                proof = step
        if proof:
            raise Outage(f"The server fails on an action that it accepted before: {proof.refusal}")

    def random_reply(self, chance: random.Random, seen: Step) -> str | None:
        if listed := self.listed(seen):
            return self.actions.write(chance.choice(listed))
        try:
            return self.actions.write(draw(self.info.schema or {}, chance))
        except (Undrawable, KeyError):
            return None

    def close(self) -> None:
        for session in self.sessions:
            session.close()

    def _with_metadata(self, step: Step) -> Step:
        if self.info.is_remote:
            step.observation = with_metadata(step)
        return step

    def _is_valid(self, action: Action, before: Step) -> bool | None:
        """Return whether an action is valid, or None where neither a list nor the schema settles it."""
        schema = self.info.schema
        if action in self.listed(before):
            return True
        if schema and not fits(action, schema):
            return False
        return True if schema and is_finite(schema) and not self.listed(before) else None


def _described(step: Step, description: str | None) -> Step:
    """Add a task's description, but only where nothing else states a task, since it may give hints away."""
    seen = step.observation
    stated = strings_in(goal_of(seen)) if isinstance(seen, dict) else []
    has_long_text = any(len(text.split()) >= _WORDS_OF_A_TASK for text in strings_in(seen))
    if description and not has_long_text and not any(" " in text for text in stated):
        rest = seen if isinstance(seen, dict) else {"observation": seen}
        step.observation = {"task_description": description} | rest
    return step
