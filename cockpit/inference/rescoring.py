"""A run's stored rollouts under its rewards as they are now: which rankings within groups change."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import closing
from itertools import combinations, groupby
from statistics import fmean
from types import SimpleNamespace
from typing import Any

from cockpit.config.job import Job
from cockpit.data.row_set import RowSet
from cockpit.data.rows import Row, conversation
from cockpit.errors import InputError
from cockpit.rewards.catalog import chart_names
from cockpit.rewards.judging import Hooks
from cockpit.rewards.scorer import Scorer
from cockpit.rollouts.advantages import rank_failures_last
from cockpit.rollouts.episode import Episode
from cockpit.rollouts.prompt_task import row_key
from cockpit.rollouts.stored import stored_groups
from cockpit.runs.digests import digest
from cockpit.runs.folder import Run
from cockpit.runs.inputs import code_files, last_checkpoint
from cockpit.runs.kept_answers import Reuse, command_scope
from cockpit.runs.records import Record
from cockpit.runs.stored_episode import StoredEpisode
from cockpit.text import counted
from cockpit.workers.protocol import Listener

_TIE = 1e-9

Rescored = tuple[StoredEpisode, Episode]
"""An episode as it was stored, and as it is scored now."""
Group = list[Rescored]


def rescore(listener: Listener, run: Run, job: Job, steps: int | None, reuse: bool) -> Record:
    """Apply the job's rewards to the run's last `steps`, or to all. `reuse` trusts a judge's kept answers."""
    first = run.state().step - steps + 1 if steps else 0
    stored = list(stored_groups(run.rollouts.read(first)))
    trained_with = chart_names(Job.model_validate(run.job_values()).rewards)
    if not stored:
        raise InputError(f"{run.name} has no rollouts yet.")
    rows, ids_of = _rows(run, job, stored), _tokenizer(run, job, listener)
    if lost := sum(_key(group) not in rows for group in stored):
        left_out = counted(lost, "group")
        listener.note(f"Left out {left_out} whose row cannot be told from others with its prompt.")
    columns, groups = RowSet(run.folder / "data", job.seed).columns, list[Group]()
    with (
        command_scope(str(run.folder)) as scope,
        closing(Scorer(job.rewards, job.rl, Hooks(reuse=Reuse(scope, trusts_servers=reuse)))) as scorer,
    ):
        scorer.require_columns([*columns, "environments"] if job.tools else columns)
        try:
            scorer.require_columns(columns)
        except InputError as error:
            raise InputError("A reward reads environments, which are not stored with rollouts.") from error
        for step, some in groupby((g for g in stored if _key(g) in rows), lambda group: group[0][0]["step"]):
            listener.status("scoring", len(groups) / len(stored))
            played = list(some)
            episodes = [episode for group in played for _, episode in group]
            for episode in episodes:
                _unscore(episode, trained_with, ids_of)
            own = [rows[_key(group)] for group in played for _ in group]
            state = SimpleNamespace(global_step=step - 1, max_steps=run.state().total_steps, epoch=0.0)
            scorer.score(episodes, own, columns, state, digest(job.training_seed, "rollouts", step))
            rank_failures_last(episodes)
            groups += played
    return _findings(groups)


def _key(group: Group) -> object:
    """Return what identifies a group's row. Earlier runs name no row, so their messages stand for it."""
    return group[0][0].get("row") or digest(group[0][0].get("messages"))


def _rows(run: Run, job: Job, stored: list[Group]) -> dict[object, Row]:
    wanted, found = set(map(_key, stored)), defaultdict[object, dict[str, Row]](dict)
    with (run.folder / "data" / "rows.jsonl").open("rb") as file:
        for row in map(json.loads, file):
            for key in wanted & {row_key(row), digest(conversation(row["prompt"], job.system_prompt))}:
                found[key][row_key(row)] = row
    return {key: next(iter(alike.values())) for key, alike in found.items() if len(alike) == 1}


def _tokenizer(run: Run, job: Job, listener: Listener) -> Callable[[str], list[int]]:
    """Return a function that encodes text, since a reward may read token ids and those are not stored."""
    if not any(b"completion_ids" in file.read_bytes() for file in code_files(job)):
        return lambda _: []
    from tokenizers import Tokenizer

    if not (checkpoint := last_checkpoint(run)):
        raise InputError(f"A reward reads completion_ids, and {run.name} has not saved its tokenizer yet.")
    listener.note("completion_ids come from the stored text, and may differ from those that were sampled.")
    tokenizer = Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids


def _unscore(episode: Episode, job_rewards: Collection[str], ids_of: Callable[[str], list[int]]) -> None:
    """Take the job's rewards off an episode. What an agent or a class of tools has scored itself stays."""
    final, last = episode.final, episode.turns[-1]
    final.completion_ids = (ids_of(final.completion) + final.completion_ids)[: len(final.completion_ids)]
    if episode.reply and last.settings.get("tools"):
        final.transcript = [*last.messages[len(episode.turns[0].messages) :], last.as_message()]
    own = {name: part for name, part in episode.rewards.items() if episode.reply and name not in job_rewards}
    episode.rewards = own
    episode.reward = sum(part or 0 for part in own.values()) if own else None


def _findings(groups: list[Group]) -> Record:
    pairs = [(record, episode) for group in groups for record, episode in group]
    parts = {
        name: {
            "before": _mean([record["rewards"].get(name) for record, _ in pairs]),
            "after": _mean([episode.rewards.get(name) for _, episode in pairs]),
        }
        for name in dict.fromkeys(name for old, new in pairs for name in (*old["rewards"], *new.rewards))
    }
    signs = [[(_sign(a, b, 0), _sign(a, b, 1)) for a, b in combinations(group, 2)] for group in groups]
    flips = sorted(filter(None, map(_flip, groups)), key=lambda flip: -flip["margin"])
    return {
        "episodes": len(pairs),
        "changed": sum(_differs(record["reward"], episode.reward) for record, episode in pairs),
        "before": _mean([record["reward"] for record, _ in pairs]),
        "after": _mean([episode.reward for _, episode in pairs]),
        "rewards": parts,
        "groups": len(groups),
        "flipped_groups": len(flips),
        "reordered_groups": sum(any(old != new for old, new in some) for some in signs),
        "equal_groups": [sum(not any(pair[end] for pair in some) for some in signs) for end in (0, 1)],
        "flips": flips,
    }


def _flip(group: Group) -> Record | None:
    """Return the clearest pair of episodes that has changed places, if there is one."""
    flipped = [(a, b) for a in group for b in group if _sign(a, b, 0) > 0 > _sign(a, b, 1)]
    if not flipped:
        return None
    worse, better = max(flipped, key=lambda pair: _reward(pair[1], 1) - _reward(pair[0], 1))
    return {key: worse[0][key] for key in ("step", "group", "subject")} | {
        "margin": _reward(better, 1) - _reward(worse, 1),
        "now_better": _shown(*better),
        "now_worse": _shown(*worse),
    }


def _shown(record: StoredEpisode, episode: Episode) -> Record:
    return {"completion": episode.final.completion, "before": record["reward"], "after": episode.reward}


def _reward(scored: Rescored, end: int) -> Any:
    return scored[1].reward if end else scored[0]["reward"]


def _sign(first: Rescored, second: Rescored, end: int) -> int:
    one, other = _reward(first, end), _reward(second, end)
    return 0 if None in (one, other) or abs(one - other) <= _TIE else 1 if one > other else -1


def _differs(old: float | None, new: float | None) -> bool:
    return old is not new if old is None or new is None else abs(old - new) > _TIE


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
