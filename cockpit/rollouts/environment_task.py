"""Multi-turn RL: groups of episodes in an environment."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from cockpit.data.seeds import digest
from cockpit.envs.prompting import fitted
from cockpit.envs.remarks import run_remarks, score_problem
from cockpit.envs.stalling import CHOOSE_A_SCORE, stalled
from cockpit.envs.world import Start, World
from cockpit.errors import Paused
from cockpit.rollouts.arena import Arena, Player
from cockpit.rollouts.curriculum import Curriculum
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.game import Game
from cockpit.rollouts.task import RANDOM, REPEATED, Batch, Policy, Progress
from cockpit.spec.env import Stage
from cockpit.spec.job import Job

DEFAULT_EPISODES, DEFAULT_ROWS = 16, 32


class EnvironmentTask:
    def __init__(self, job: Job, world: World, arena: Arena, past_steps: Iterable[dict[str, Any]]) -> None:
        assert job.train.steps
        if problem := score_problem(world):
            raise problem
        self._job, self._world, self._arena = job, world, arena
        self.total_steps = job.train.steps
        trained = [name for name, task in world.tasks.items() if task.role != "held_out"]
        stages = world.env.curriculum or [Stage(tasks=trained)]
        self._curriculum = Curriculum(stages, self.total_steps)
        for record in past_steps:
            self._curriculum.record(record["step"], int(record.get("stage", 1)) - 1, record["reward"])
        self.notes = run_remarks(world)
        if job.eval.examples == 0:
            self.notes["evaluation"] = "Evaluation is off (eval.examples = 0)."

    def collect(self, policy: Policy, step: int, trainer_state: Any) -> Batch:
        groups, tasks, stage = self._job.groups_per_step, self._curriculum.tasks, self._curriculum.index
        starts = []
        for group in range(groups):
            visit, index = divmod((step - 1) * groups + group, len(tasks))
            seed, place = self._seed(False, step, group), self._trained_place(tasks[index], visit)
            starts += [Start(group, tasks[index], seed, place)] * self._job.rl.generations
        self._arena.dropped = 0
        games = self._arena.games(starts, _player(policy, greedy=False), self._world.env.max_turns)
        alike = _by_start(games)
        stalling_ratio = self._stalling_ratio(alike)
        episodes = [replace(game.episode(), group=group) for group, some in enumerate(alike) for game in some]
        self._curriculum.total_steps = self._job.train.steps or step  # it may have been steered
        self._curriculum.record(step, stage, fmean(episode.reward or 0.0 for episode in episodes))
        outcomes = [turn.outcome for episode in episodes for turn in episode.turns if turn.outcome]
        metrics = {
            "turns": len(outcomes) / len(episodes),
            "invalid_ratio": fmean(outcome.refusal is not None for outcome in outcomes),
            "dropped_episodes": self._arena.dropped,
            "cut_ratio": fmean(game.is_cut for game in games),
            "unmatched_ratio": sum(len(some) == 1 for some in alike) / len(games),
            "stalling_ratio": stalling_ratio,
        }
        for task in dict.fromkeys(start.task for start in starts):
            metrics[f"tasks/{task}/reward"] = fmean(e.reward or 0.0 for e in episodes if e.task == task)
        return Batch(episodes, metrics | ({"stage": stage + 1} if self._world.env.curriculum else {}))

    def evaluate(self, policy: Policy, progress: Progress, trainer_state: Any) -> list[Episode]:
        return self._held_out(_player(policy, greedy=True), progress)

    def trivial(
        self, after: list[Episode], progress: Progress, trainer_state: Any
    ) -> dict[str, list[Episode]]:
        players: dict[str, Player] = {}
        commonest = {task: self._commonest(after, task) for task in self._evaluated}
        if any(commonest.values()):
            fallback = next(filter(None, commonest.values()))
            players[REPEATED] = _scripted(lambda game: commonest[game.start.task] or fallback)
        chance = random.Random(self._job.seed)
        if self._world.random_reply(chance, self._world.findings.first):
            players[RANDOM] = _scripted(lambda game: self._world.random_reply(chance, game.seen) or "")
        return {name: self._held_out(player, progress) for name, player in players.items()}

    def _commonest(self, episodes: list[Episode], task: str) -> str | None:
        outcomes = (turn.outcome for episode in episodes if episode.task == task for turn in episode.turns)
        accepted = (o.action for o in outcomes if o and o.refusal is None and o.action is not None)
        counts = Counter(map(self._world.actions.write, accepted))
        return counts.most_common(1)[0][0] if counts else self._world.findings.valid_reply

    def _stalling_ratio(self, groups: list[list[Game]]) -> float:
        """Of groups in which stalling beat finishing. Unless someone chose the sum, none is trained on."""
        if self._world.score != "sum":
            return 0.0
        cases = [case for games in groups if (case := stalled([game.play for game in games]))]
        if cases and self._world.chooses_score:
            long, short = cases[0]
            raise Paused(
                f"Stalling wins if step rewards are summed: a long episode {long.described('sum')}, "
                f"and one that ends as well or better {short.described('sum')}.",
                f"{CHOOSE_A_SCORE} A run that has begun takes it in a fork.",
            )
        return len(cases) / len(groups)

    @property
    def _evaluated(self) -> list[str]:
        return [name for name, task in self._world.tasks.items() if task.role != "train"]

    def _examples(self, name: str) -> int:
        default = DEFAULT_ROWS if self._world.tasks[name].size else DEFAULT_EPISODES
        return default if self._job.eval.examples is None else self._job.eval.examples

    def _trained_place(self, name: str, visit: int) -> int | None:
        task = self._world.tasks[name]
        places, _ = task.split(self._examples(name))
        # A list that is walked is cheapest from its beginning.
        offset = digest(self._job.seed) if task.key else 0
        return places[(offset + visit) % len(places)] if places else None

    def _held_out(self, player: Player, progress: Progress) -> list[Episode]:
        starts: list[Start] = []
        for name in self._evaluated:
            count = self._examples(name)
            _, places = self._world.tasks[name].split(count)
            # Playing one row twice is a second example only if the seed changes it.
            for number in range(len(places) if places and not self._world.findings.varies else count):
                place = places[number % len(places)] if places else None
                starts.append(Start(len(starts), name, self._seed(True, name, number), place))
        return self._arena.play(
            starts, player, self._job.eval.max_turns or self._world.env.max_turns, progress
        )

    def _seed(self, is_held_out: bool, *place: object) -> int:
        """Odd for evaluation and even for training, so that they never share one."""
        return digest(self._job.seed, *place) % 2**30 * 2 + is_held_out


def _by_start(games: Sequence[Game]) -> list[list[Game]]:
    """Each group, divided wherever its episodes did not begin alike after all."""
    groups = defaultdict[tuple[int, str], list[Game]](list)
    for game in games:
        groups[game.start.group, game.likeness].append(game)
    return list(groups.values())


def _player(policy: Policy, greedy: bool) -> Player:
    def play(games: Sequence[Game]) -> list[Turn]:
        conversations = [
            fitted(game.messages(), lambda m: policy.overflow(m, greedy=greedy)) for game in games
        ]
        return policy.reply(conversations, greedy=greedy)

    return play


def _scripted(reply: Callable[[Game], str]) -> Player:
    return lambda games: [Turn.written(game.view, reply(game)) for game in games]
