"""Fitting a job's open settings to its rows, within what its model has room for."""

import math

from cockpit.config.job import Job, longer_rows
from cockpit.config.table import Values
from cockpit.data.row_set import RowSet
from cockpit.data.rows import conversation
from cockpit.data.tailoring import may_get_task_prompt, tailored_settings
from cockpit.errors import InputError
from cockpit.models.chat_format import ChatFormat
from cockpit.models.prefix_sharing import why_job_shares_none
from cockpit.training.other_models import teachers_task_prompt

_LONGEST_UNSHARED = 256


def tailor(job: Job, chat: ChatFormat, rows: RowSet, is_sample: bool = False) -> Values:
    """Return the settings that follow from the rows. The chat format must still be the starting model's."""
    inherited = chat.system if chat.has_task_prompt else teachers_task_prompt(job, chat)
    size = None if is_sample and not job.train.examples else epoch_size(job, chat, rows)
    settings = tailored_settings(job, rows, size, inherited)
    prompt = settings.get("task_prompt")
    if prompt and inherited and prompt.startswith(inherited):
        if (needed := _longest_row(job, chat, rows, prompt)) > chat.max_tokens(job.train.max_length):
            cause = f"The model was trained with a task prompt, and with it a row needs {needed:,} tokens."
            advice = "Raise train.max_length, or set task_prompt = false."
            raise InputError(cause, advice, key="train.max_length", fix=longer_rows(needed))
    elif prompt and not _suits_the_model(job, chat, rows, prompt):
        del settings["task_prompt"]
    if inherited and may_get_task_prompt(job) and not settings.get("task_prompt", "").startswith(inherited):
        rows.notes["task prompt"] = "These rows are of another task, so the model's task prompt is not kept."
    return settings


def epoch_size(job: Job, chat: ChatFormat, rows: RowSet) -> int:
    """Return the number of rows in an epoch, or with packing about that of packs, which are nearly full."""
    if not job.trl.get("packing"):
        return len(rows)
    lengths = rows.account["lengths"]
    mean = sum(length * count for length, count in lengths) / sum(count for _, count in lengths)
    return math.ceil(len(rows) * mean / chat.max_tokens(job.train.max_length))


def tokens_added_by(system: str, chat: ChatFormat) -> int:
    with_it, without = (len(chat.encode(chat.render(conversation("?", one)))) for one in (system, None))
    return with_it - without


def _suits_the_model(job: Job, chat: ChatFormat, rows: RowSet, prompt: str) -> bool:
    if job.trl.get("packing") or not chat.can_save_task_prompt(prompt):
        return False
    room, is_long = chat.max_tokens(job.train.max_length), tokens_added_by(prompt, chat) > _LONGEST_UNSHARED
    if is_long and why_job_shares_none(job, chat.config, room):
        return False  # Every row would compute all of it.
    return _longest_row(job, chat, rows, prompt) <= room


def _longest_row(job: Job, chat: ChatFormat, rows: RowSet, prompt: str) -> int:
    reply = job.longest_reply if job.is_rl else 0
    return rows.account["lengths"][-1][0] + tokens_added_by(prompt, chat) + reply
