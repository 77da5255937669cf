"""What a job's rewards ask of its rows, so that a bad right answer is found while the data is read."""

import re
from collections.abc import Collection, Sequence

from cockpit.config.job import Job, Reward
from cockpit.config.paths import split_function
from cockpit.data.reading import RewardNeeds
from cockpit.data.rows import Row
from cockpit.errors import InputError, suggest
from cockpit.files import text_chunks
from cockpit.rewards.builtin import AgainstColumn, Builtin
from cockpit.rewards.catalog import check_reward
from cockpit.rewards.judge import Judge


def needs_of_job(job: Job) -> RewardNeeds:
    return needs_of(job.all_rewards, job.takes_whole_rows)


def needs_of(rewards: Sequence[Reward], takes_whole_rows: bool = False) -> RewardNeeds:
    builtins = [builtin for builtin in map(check_reward, rewards) if isinstance(builtin, AgainstColumn)]
    files = {function[0] for reward in rewards if (function := split_function(reward.use))}
    # A function may take its columns from **kwargs, so any that its file mentions counts as read.
    words = {word.lower() for file in files for word in re.findall(r"\w+", "".join(text_chunks(file)))}
    columns = [column for reward in rewards for column in _columns(check_reward(reward))]
    words |= {name.lower() for column in columns for name in (column, column.partition(".")[0])}
    words |= {"reward_model"} if "ground_truth" in words else set()

    def check(row: Row) -> list[str]:
        columns = dict.fromkeys(builtin.column for builtin in builtins if not builtin.answers(row))
        return [f"the reward that needs the column {column}, which is empty" for column in columns]

    return RewardNeeds(
        lambda column: column.lower() in words or (bool(files) and not column.isidentifier()),
        check,
        bool(rewards),
        takes_whole_rows,
    )


def require_column(name: str, builtin: Builtin | None, columns: Collection[str]) -> None:
    known = {column.strip().lower() for column in columns}
    for column in _columns(builtin):
        if not {column.lower(), column.lower().partition(".")[0]} & known:
            raise InputError(
                f"The reward {name} needs a column {column}, which the data lacks.",
                f"Add it, or set the reward's column. {suggest(column, sorted(columns))}",
                key="rewards",
            )


def _columns(builtin: Builtin | None) -> list[str]:
    if isinstance(builtin, Judge):
        return builtin.columns
    return [builtin.column] if isinstance(builtin, AgainstColumn) else []
