"""Multi-turn RL: groups of episodes in an environment."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any

from cockpit.data.seeds import digest
from cockpit.envs.prompting import fitted
from cockpit.envs.remarks import start_remarks
from cockpit.envs.world import World
from cockpit.rollouts.arena import Arena, Player
from cockpit.rollouts.curriculum import Curriculum
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.game import Game, Start
from cockpit.rollouts.task import RANDOM, REPEATED, Batch, Policy, Progress
from cockpit.spec.env import Stage
from cockpit.spec.job import Job

DEFAULT_EPISODES = 16


class EnvironmentTask:
    def __init__(self, job: Job, world: World, arena: Arena, past_steps: Iterable[dict[str, Any]]) -> None:
        assert job.train.steps
        self._job, self._world, self._arena = job, world, arena
        self.total_steps = job.train.steps
        stages = world.env.curriculum or [Stage(tasks=list(world.env.task_arguments))]
        self._curriculum = Curriculum(stages, self.total_steps)
        for record in past_steps:
            self._curriculum.record(record["step"], int(record.get("stage", 1)) - 1, record["reward"])
        self.notes = start_remarks(world)
        if job.eval.examples == 0:
            self.notes["evaluation"] = "Evaluation is off (eval.examples = 0)."

    def collect(self, policy: Policy, step: int, trainer_state: Any) -> Batch:
        groups, tasks, stage = self._job.groups_per_step, self._curriculum.tasks, self._curriculum.index
        starts = [
            Start(group, tasks[((step - 1) * groups + group) % len(tasks)], self._seed(False, step, group))
            for group in range(groups)
            for _ in range(self._job.rl.generations)
        ]
        self._arena.dropped = 0
        episodes = self._arena.play(starts, _player(policy, greedy=False), self._world.env.max_turns)
        self._curriculum.total_steps = self._job.train.steps or step  # it may have been steered
        self._curriculum.record(step, stage, fmean(episode.reward or 0.0 for episode in episodes))
        outcomes = [turn.outcome for episode in episodes for turn in episode.turns if turn.outcome]
        metrics = {
            "turns": len(outcomes) / len(episodes),
            "invalid_ratio": fmean(outcome.refusal is not None for outcome in outcomes),
            "dropped_episodes": self._arena.dropped,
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
        commonest = {task: self._commonest(after, task) for task in self._world.env.task_arguments}
        if any(commonest.values()):
            fallback = next(filter(None, commonest.values()))
            players[REPEATED] = _scripted(lambda game: commonest[game.start.task] or fallback)
        chance = random.Random(self._job.seed)
        if self._world.random_reply(chance):
            players[RANDOM] = _scripted(lambda _: self._world.random_reply(chance) or "")
        return {name: self._held_out(player, progress) for name, player in players.items()}

    def _commonest(self, episodes: list[Episode], task: str) -> str | None:
        outcomes = (turn.outcome for episode in episodes if episode.task == task for turn in episode.turns)
        accepted = (o.action for o in outcomes if o and o.refusal is None and o.action is not None)
        counts = Counter(map(self._world.actions.write, accepted))
        return counts.most_common(1)[0][0] if counts else self._world.findings.valid_reply

    def _held_out(self, player: Player, progress: Progress) -> list[Episode]:
        evaluation = self._job.eval
        count = DEFAULT_EPISODES if evaluation.examples is None else evaluation.examples
        places = [(task, number) for task in self._world.env.task_arguments for number in range(count)]
        starts = [Start(group, place[0], self._seed(True, *place)) for group, place in enumerate(places)]
        return self._arena.play(starts, player, evaluation.max_turns or self._world.env.max_turns, progress)

    def _seed(self, is_held_out: bool, *place: object) -> int:
        """Odd for evaluation and even for training, so that they never share one."""
        return digest(self._job.seed, *place) % 2**30 * 2 + is_held_out


def _player(policy: Policy, greedy: bool) -> Player:
    def play(games: Sequence[Game]) -> list[Turn]:
        conversations = [
            fitted(game.messages(), lambda m: policy.overflow(m, greedy=greedy)) for game in games
        ]
        return policy.reply(conversations, greedy=greedy)

    return play


def _scripted(reply: Callable[[Game], str]) -> Player:
    return lambda games: [Turn.written(game.view, reply(game)) for game in games]
