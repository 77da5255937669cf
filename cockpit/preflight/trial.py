"""A few steps of an RL job's starting model, with no update: is there a signal, and how fast is it?"""

import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

from transformers import set_seed

from cockpit.config.job import Job
from cockpit.data.rows import Row
from cockpit.envs.pool import EnvPool
from cockpit.preflight.findings import SignalFindings
from cockpit.preflight.judge_check import probe_judges
from cockpit.preflight.preview import with_sampled_hub_data
from cockpit.rollouts.episode import Episode, Turn
from cockpit.runs.checkpoints import Checkpoints
from cockpit.runs.folder import Run
from cockpit.runs.weights import Weights
from cockpit.training.assembly import build_trainer, load_chat
from cockpit.training.episode_source import EpisodeSource
from cockpit.training.run_logger import RunLogger
from cockpit.training.sources import batch_source

_GROUPS, _SECONDS = 12, 45
_PATIENCE = 3  # Both limits are multiplied by this before the trial says that there is no signal.


def trial(
    job: Job, start: Weights, base: Path, scratch: Path, env_pool: EnvPool | None, stack: ExitStack
) -> SignalFindings:
    job, _ = with_sampled_hub_data(job)
    iterations, job.rl.iterations = job.rl.iterations, 1
    job.backend = "transformers"
    job.fsdp = False
    job.rl.vllm = None
    job.rl.lag = 0
    job.rl.resample = False
    job.rl.compile = False
    chat = load_chat(job, start, base)
    source = batch_source(job, RunLogger(Run(scratch)), chat, env_pool, stack)
    trainer = build_trainer(job, start, base, Checkpoints(scratch), chat, source.total_steps, lambda *_: None)
    if job.train.gradient_checkpointing:
        trainer.model.gradient_checkpointing_enable()
    set_seed(job.seed)
    groups, seconds, update = defaultdict[tuple[int, int], list[Episode]](list), list[float](), 0.0
    played: list[tuple[Row, Turn]] = []
    while True:
        began, step = time.monotonic(), len(seconds) + 1
        trainer.state.global_step = step - 1
        episodes, _ = source.draw(trainer, step)
        seconds.append(time.monotonic() - began)
        if step == 1:
            trainer.update(episodes)
            update = (time.monotonic() - began - seconds[0]) * iterations
        if isinstance(source, EpisodeSource) and not job.env:
            firsts = episodes[:: job.group_size]
            played += zip(source.task.draw(step).problems, (first.final for first in firsts), strict=True)
        for episode in episodes:
            groups[step, episode.group].append(episode)
        idle = sum(len({episode.reward for episode in group} - {None}) < 2 for group in groups.values())
        patience = _PATIENCE if idle == len(groups) else 1
        if len(groups) >= patience * _GROUPS or sum(seconds) >= patience * _SECONDS:
            pace = (fmean(seconds) + update) / job.world_size
            found: SignalFindings = {"groups": len(groups), "idle_groups": idle, "seconds_per_step": pace}
            return {**found, **_causes([*groups.values()]), "judges": probe_judges(job, played)}


def _causes(groups: list[list[Episode]]) -> SignalFindings:
    episodes = [episode for group in groups for episode in group]
    turns = [turn for episode in episodes for turn in episode.turns]
    replies = ({tuple(turn.completion for turn in episode.turns) for episode in group} for group in groups)
    return {
        "commonest_reward": Counter(episode.reward for episode in episodes).most_common(1)[0][0],
        "clipped": fmean(turn.clipped for turn in turns),
        "refused": fmean(bool(turn.outcome and turn.outcome.refusal is not None) for turn in turns),
        "errors": fmean(bool(episode.error) for episode in episodes),
        "error": next((episode.error for episode in episodes if episode.error), None),
        "identical": fmean(len(different) == 1 for different in replies),
        "example": turns[0].completion,
    }
