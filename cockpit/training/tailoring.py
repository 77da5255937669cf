"""Fitting a job's open settings to its rows, within what its model has room for."""

from cockpit.config.job import Job
from cockpit.config.table import Values
from cockpit.data.row_set import RowSet
from cockpit.data.rows import conversation
from cockpit.data.tailoring import tailored_settings
from cockpit.models.chat_format import ChatFormat
from cockpit.runs.tailored import fill_open_keys
from cockpit.training.assembly import reason_not_shared

_LONGEST_UNSHARED_PROMPT = 256


def tailor(job: Job, chat: ChatFormat, rows: RowSet) -> Values:
    """Return the settings that follow from the rows. The chat format must still be the starting model's."""

    def fits(system: str) -> bool:
        if not chat.can_save_task_prompt(system):
            return False
        added = tokens_added_by(system, chat)
        if added > _LONGEST_UNSHARED_PROMPT and reason_not_shared(job, chat.config, chat):
            return False  # Every row would compute all of it.
        longest = rows.account["lengths"][-1][0] + (job.longest_reply if job.is_rl else 0)
        return longest + added <= chat.max_tokens(job.train.max_length)

    return tailored_settings(job, rows, chat.system if chat.has_task_prompt else None, fits)


def tokens_added_by(system: str, chat: ChatFormat) -> int:
    with_it, without = (len(chat.encode(chat.render(conversation("?", one)))) for one in (system, None))
    return with_it - without


def apply_tailored(job: Job, chat: ChatFormat, settings: Values) -> None:
    fill_open_keys(job, settings)
    chat.has_task_prompt = "system" in settings
