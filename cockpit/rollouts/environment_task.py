"""Multi-turn RL: groups of episodes in an environment."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

from cockpit.config.env import Stage
from cockpit.config.job import Job
from cockpit.data.seeds import digest
from cockpit.envs.pool import EnvPool, Start
from cockpit.envs.prompting import fitted
from cockpit.envs.remarks import run_remarks, score_problem
from cockpit.envs.stalling import CHOOSE_A_SCORE, stalled
from cockpit.errors import Paused
from cockpit.rollouts.collector import Actor, RolloutCollector
from cockpit.rollouts.curriculum import Curriculum
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.live_episode import LiveEpisode
from cockpit.rollouts.task import RANDOM, REPEATED, Batch, Draw, Policy, Progress

DEFAULT_EPISODES, DEFAULT_ROWS = 16, 32


class EnvironmentTask:
    has_selection = False

    def __init__(
        self, job: Job, env_pool: EnvPool, collector: RolloutCollector, past_steps: Iterable[dict[str, Any]]
    ) -> None:
        assert job.train.steps
        if problem := score_problem(env_pool):
            raise problem
        self._job, self._env_pool, self._collector = job, env_pool, collector
        self.total_steps = job.train.steps
        trained = [name for name, task in env_pool.tasks.items() if task.role != "held_out"]
        stages = env_pool.env.curriculum or [Stage(tasks=trained)]
        self._curriculum = Curriculum(stages, self.total_steps, job.rl.lag)
        for record in past_steps:
            self.record(record["step"], record)
        self.notes = run_remarks(env_pool)
        if job.eval.examples == 0:
            self.notes["evaluation"] = "Evaluation is off (eval.examples = 0)."

    def draw(self, step: int) -> Draw:
        groups, tasks = self._job.groups_per_step, self._curriculum.tasks

        def start(slot: int, seed: int) -> Start:
            visit, index = divmod(slot, len(tasks))
            return Start(0, tasks[index], seed, self._trained_place(tasks[index], visit))

        def another(chance: random.Random) -> Start:
            return start(chance.getrandbits(32), self._seed(False, step, "another", chance.getrandbits(32)))

        starts = [start((step - 1) * groups + n, self._seed(False, step, n)) for n in range(groups)]
        stage = {"stage": self._curriculum.index + 1} if self._env_pool.env.curriculum else {}
        return Draw(step, starts, another, {**stage})

    def key_of(self, problem: Start) -> str:
        """Where only the seed chooses the start, none comes up twice, and the task stands for them all."""
        return f"{problem.task} {problem.place}"

    def play(self, policy: Policy, problems: list[Start], seed: int, trainer_state: Any) -> Batch:
        size = self._job.rl.generations
        starts = [replace(start, group=group) for group, start in enumerate(problems) for _ in range(size)]
        played, dropped = self._collector.run(starts, _actor(policy, seed), self._env_pool.env.max_turns)
        alike = _by_start(played)
        stalling_ratio = self._stalling_ratio(alike)
        episodes = [replace(live.episode(), group=group) for group, some in enumerate(alike) for live in some]
        outcomes = [turn.outcome for episode in episodes for turn in episode.turns if turn.outcome]
        metrics = {
            "turns": len(outcomes) / len(episodes),
            "invalid_ratio": fmean(outcome.refusal is not None for outcome in outcomes),
            "dropped_episodes": dropped,
            "cut_ratio": fmean(live.is_cut for live in played),
            "unmatched_ratio": sum(len(some) == 1 for some in alike) / len(played),
            "stalling_ratio": stalling_ratio,
        }
        return Batch(episodes, metrics)

    def record(self, step: int, metrics: dict[str, float]) -> None:
        self._curriculum.total_steps = self._job.train.steps or step  # it may have been steered
        self._curriculum.record(step, int(metrics.get("stage", 1)) - 1, metrics["reward"])

    def evaluate(
        self, policy: Policy, progress: Progress, trainer_state: Any, selecting: bool = False
    ) -> list[Episode]:
        return self.held_out(policy, None, progress)

    def held_out(
        self, policy: Policy, seed: int | None, progress: Progress, examples: int | None = None
    ) -> list[Episode]:
        """Without a seed it is greedy. More `examples` never reach into the rows that are trained on."""
        return self._held_out(_actor(policy, seed), progress, examples)

    def trivial(
        self, after: list[Episode], progress: Progress, trainer_state: Any
    ) -> dict[str, list[Episode]]:
        actors: dict[str, Actor] = {}
        commonest = {task: self._commonest(after, task) for task in self._evaluated}
        if any(commonest.values()):
            fallback = next(filter(None, commonest.values()))
            actors[REPEATED] = _scripted(lambda live: commonest[live.start.task] or fallback)
        chance = random.Random(self._job.seed)
        if self._env_pool.random_reply(chance, self._env_pool.findings.first):
            actors[RANDOM] = _scripted(lambda live: self._env_pool.random_reply(chance, live.seen) or "")
        return {name: self._held_out(actor, progress) for name, actor in actors.items()}

    def _commonest(self, episodes: list[Episode], task: str) -> str | None:
        outcomes = (turn.outcome for episode in episodes if episode.task == task for turn in episode.turns)
        accepted = (o.action for o in outcomes if o and o.refusal is None and o.action is not None)
        counts = Counter(map(self._env_pool.actions.write, accepted))
        return counts.most_common(1)[0][0] if counts else self._env_pool.findings.valid_reply

    def _stalling_ratio(self, groups: list[list[LiveEpisode]]) -> float:
        """Of groups in which stalling beat finishing. Unless someone chose the sum, none is trained on."""
        if self._env_pool.score != "sum":
            return 0.0
        cases = [case for played in groups if (case := stalled([live.play for live in played]))]
        if cases and self._env_pool.chooses_score:
            long, short = cases[0]
            raise Paused(
                f"Stalling wins if step rewards are summed: a long episode {long.described('sum')}, "
                f"and one that ends as well or better {short.described('sum')}.",
                f"{CHOOSE_A_SCORE} A run that has begun takes it in a fork.",
            )
        return len(cases) / len(groups)

    @property
    def _evaluated(self) -> list[str]:
        return [name for name, task in self._env_pool.tasks.items() if task.role != "train"]

    def _examples(self, name: str) -> int:
        default = DEFAULT_ROWS if self._env_pool.tasks[name].size else DEFAULT_EPISODES
        return default if self._job.eval.examples is None else self._job.eval.examples

    def _trained_place(self, name: str, visit: int) -> int | None:
        task = self._env_pool.tasks[name]
        places, _ = task.split(self._examples(name))
        # A list that is walked is cheapest from its beginning.
        offset = digest(self._job.seed) if task.key else 0
        return places[(offset + visit) % len(places)] if places else None

    def _held_out(self, actor: Actor, progress: Progress, examples: int | None = None) -> list[Episode]:
        starts: list[Start] = []
        for name in self._evaluated:
            count = examples or self._examples(name)
            places = self._env_pool.tasks[name].split(self._examples(name))[1][:count]
            # Playing one row twice is a second example only if the seed changes it.
            for number in range(len(places) if places and not self._env_pool.findings.varies else count):
                place = places[number % len(places)] if places else None
                starts.append(Start(len(starts), name, self._seed(True, name, number), place))
        return self._collector.play(
            starts, actor, self._job.eval.max_turns or self._env_pool.env.max_turns, progress
        )

    def _seed(self, is_held_out: bool, *place: object) -> int:
        """Odd for evaluation and even for training, so that they never share one."""
        return digest(self._job.seed, *place) % 2**30 * 2 + is_held_out


def _by_start(played: Sequence[LiveEpisode]) -> list[list[LiveEpisode]]:
    """Each group, divided wherever its episodes did not begin alike after all."""
    groups = defaultdict[tuple[int, str], list[LiveEpisode]](list)
    for live in played:
        groups[live.start.group, live.likeness].append(live)
    return list(groups.values())


def _actor(policy: Policy, seed: int | None) -> Actor:
    """Without a seed it is greedy."""

    def reply(played: Sequence[LiveEpisode]) -> list[Future[Turn]]:
        overflow = partial(policy.overflow, greedy=seed is None)
        seeds = None if seed is None else [digest(seed, live.number, len(live.turns)) for live in played]
        rows = [{"observation": live.seen.observation} for live in played]  # for a scripted teacher
        return policy.submit([fitted(live.messages(), overflow) for live in played], seeds, rows)

    return Actor(reply, policy.wait, policy.is_repeatable)


def _scripted(reply: Callable[[LiveEpisode], str]) -> Actor:
    return Actor.scripted(lambda played: [Turn.written(live.view, reply(live)) for live in played])
