"""A warm start: a teacher's good episodes, or a run's own, as rows for sft or dpo."""

import json
import tempfile
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import count, groupby
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from cockpit.config.env import Stage
from cockpit.config.job import Job
from cockpit.data.row_set import RowSet
from cockpit.data.rows import Unfit
from cockpit.data.split import write_split
from cockpit.data.tailoring import tailored_settings
from cockpit.data.writers import write_rows
from cockpit.envs.opening import open_pool
from cockpit.errors import CockpitError
from cockpit.evaluation.comparison import failure_score
from cockpit.evaluation.evaluate import evaluate
from cockpit.imports import importing
from cockpit.inference.request import DEFAULT_LENGTH, CollectRequest
from cockpit.inference.teachers import Teacher, teacher_policy
from cockpit.models.download import fetch
from cockpit.rewards.judging import Hooks
from cockpit.rewards.needs import needs_of_job
from cockpit.rewards.scorer import Scorer
from cockpit.rollouts.demonstrations import Group, good_episodes, pair_rows, sft_rows
from cockpit.rollouts.environment_task import EnvironmentTask
from cockpit.rollouts.prompt_task import PromptTask, open_player
from cockpit.rollouts.stored import stored_groups
from cockpit.rollouts.task import Task
from cockpit.runs.digests import digest
from cockpit.runs.events import last_rescaling
from cockpit.runs.folder import Run
from cockpit.runs.kept_answers import Reuse, command_scope
from cockpit.runs.parent import weights_to_check
from cockpit.runs.records import Record
from cockpit.runs.tailored import fill_open_keys
from cockpit.text import counted, number, one_line
from cockpit.workers.protocol import Listener

if TYPE_CHECKING:
    from cockpit.models.chat_format import ChatFormat

_EPISODES_AT_ONCE, _STARTS, _MOST_ROWS = 64, 100, 1000


def collect(listener: Listener, request: CollectRequest) -> Record:
    if request.run:
        groups = _stored(Run(Path(request.run)), listener)
    else:
        with command_scope([request.teacher, request.to]) as scope:
            groups = _played(request, Reuse(scope, trusts_servers=request.reuse), listener)
    episodes = [episode for group in groups for episode in group]
    rewards = [episode.reward for episode in episodes if episode.reward is not None and not episode.error]
    errors = [episode.error for episode in episodes if episode.error]
    if not rewards:
        raise CockpitError(f"No episode has a score. {errors[0] if errors else ''}".strip())
    if errors:
        listener.note(f"{counted(len(errors), 'episode')} ended in an error. {errors[0]}")
    rewards += [failure_score(rewards)] * sum(episode.is_failure for episode in episodes)
    good = good_episodes(groups, request.min_reward)
    if request.pairs:
        rows = [row for group in groups for row in pair_rows(group)]
    else:
        rows = [row for episode in good for row in sft_rows(episode)]
    rows = list({json.dumps(row): row for row in rows}.values())
    if not rows:
        why = "no group has a better and a worse reply" if request.pairs else "none was good and whole"
        remedy = "Try another teacher, --samples, --length or --min-reward."
        raise CockpitError(
            f"Of {counted(len(rewards), 'episode')} with rewards from {number(min(rewards))} to "
            f"{number(max(rewards))}, {why}. One reply: {one_line(episodes[0].turns[0].completion, 80)!r}.",
            "Raise --samples." if request.pairs else remedy,
        )
    write_rows(Path(request.to), rows)
    kept = {} if request.pairs else {"kept": len(good), "kept_reward": fmean(e.reward or 0 for e in good)}
    totals = {"episodes": len(rewards), "reward": fmean(rewards), "errors": len(errors), "rows": len(rows)}
    return totals | kept


def _stored(run: Run, listener: Listener) -> list[Group]:
    """Return the run's groups since its reward last changed. Held-out episodes are not among them."""
    first = last_rescaling(run.events.read(), run.state().step)
    groups = [[episode for _, episode in group] for group in stored_groups(run.rollouts.read(first))]
    whole = [[e for e in group if e.error or all(turn.messages for turn in e.turns)] for group in groups]
    if lost := sum(map(len, groups)) - sum(map(len, whole)):
        listener.note(f"Left out {counted(lost, 'episode')} whose messages were not all stored.")
    return list(whole)


def _played(request: CollectRequest, reuse: Reuse, listener: Listener) -> list[Group]:
    job = Job.model_validate(request.job)
    listener.status("reading the job", None)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        task, chat, most = _task(job, scratch, reuse, stack)
        wanted = min(request.examples or (_STARTS if job.env else _MOST_ROWS), most)
        # These change only now, since the held-out set must be that of the unchanged job.
        job.rl.generations = request.tries
        job.train.batch_size = max(_EPISODES_AT_ONCE // request.tries, 1) * request.tries
        length = request.length or max(DEFAULT_LENGTH, job.longest_reply)
        policy = stack.enter_context(teacher_policy(request, length, reuse, listener.status))
        room = chat.max_tokens(job.train.max_length) - job.rl.max_new_tokens
        teacher = Teacher(policy, lambda messages: len(chat.encode(chat.render(messages))) - room)
        groups, done = list[Group](), 0
        for step in count(1):
            if not (problems := task.draw(step).problems[: wanted - done]):
                break
            listener.status("playing with the teacher", done / wanted)
            seed = digest(job.seed, "collect", step)
            try:
                episodes = evaluate(teacher, task.groups(problems, seed), seed=seed)
            except Unfit as reason:
                raise CockpitError(f"The teacher did not take a prompt: {reason}.") from reason
            groups += [list(some) for _, some in groupby(episodes, lambda episode: episode.group)]
            done += len(problems)
    good = good_episodes(groups, request.min_reward)
    lengths = [len(chat.encode(turn.completion)) + 1 for episode in good for turn in episode.turns]
    if too_long := sum(length > job.rl.max_new_tokens for length in lengths):
        listener.note(
            f"{too_long:,} of the teacher's {len(lengths):,} replies are longer than rl.max_new_tokens "
            f"({job.rl.max_new_tokens}). For RL, raise it to {max(lengths)}."
        )
    return groups


def _task(job: Job, scratch: Path, reuse: Reuse, stack: ExitStack) -> tuple[Task, "ChatFormat", int]:
    """Return the task and held-out set as a run would make them, the chat format, and the problem count."""
    if job.env:
        if stages := job.env.curriculum:
            tasks = dict.fromkeys(task for stage in stages for task in stage.tasks)
            job.env.curriculum = [Stage(tasks=list(tasks))]
        pool = stack.enter_context(open_pool(job.env, scratch / "server.log", None, job.rl))
        return EnvironmentTask(job, pool), _student(job), 10**9
    player = stack.enter_context(closing(open_player(job.agent, job.tools, job.rl, bool(job.rewards))))
    scorer = stack.enter_context(closing(Scorer(job.rewards, job.rl, Hooks(reuse=reuse))))
    chat = _student(job)
    from cockpit.models.examples import Encoder

    write_split(job, scratch / "data", Encoder.of(job, chat, player.tools).measure, rewards=needs_of_job(job))
    rows = RowSet(scratch / "data", job.seed)
    inherited = chat.system if chat.has_task_prompt else None
    fill_open_keys(job, tailored_settings(job, rows, len(rows), inherited))
    scorer.require_columns([*rows.columns, *player.columns])
    return PromptTask(job, rows, player, scorer.score), chat, len(rows)


def _student(job: Job) -> "ChatFormat":
    weights = replace(weights_to_check(job.model), trusts_code=job.trust_remote_code)
    base = fetch(weights, lambda _: None, with_weights=False)
    with importing():
        from cockpit.models.chat_format import ChatFormat

    chat = ChatFormat.load(base, weights.adapter, job.trust_remote_code, **job.processor)
    chat.template_options |= job.trl.get("chat_template_kwargs", {})
    return chat
