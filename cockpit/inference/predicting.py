"""Adding a model's answer to every row of a file."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from cockpit.config.job import Data, Job
from cockpit.config.paths import split_function
from cockpit.data.account import Account
from cockpit.data.added_column import NewColumn, copy_with_column
from cockpit.data.questions import question_in
from cockpit.data.rows import BadRow, Row, Unfit
from cockpit.data.sources import Found, every_row, has_card, only_file, read_options
from cockpit.data.writers import write_rows
from cockpit.errors import InputError
from cockpit.inference.answer_cache import CachedPolicy
from cockpit.inference.named_model import NamedModel, Status
from cockpit.inference.questions import has_columns, job_of, trained_columns
from cockpit.inference.request import DEFAULT_LENGTH, weights_of
from cockpit.rollouts.choose_player import open_player
from cockpit.rollouts.episode import Turn
from cockpit.text import counted, one_line


def predict(request: dict[str, Any], status: Status, note: Callable[[str], None]) -> dict[str, Any]:
    job, data = job_of(weights_of(request["model"]).run), Data.model_validate(request["data"])
    found, columns = _read(data, job, note)
    column = _free_column(request["column"], [_as_row(place, raw) for place, raw, _ in found])
    answers: dict[int, str] = {}
    asked, unanswered = dict[int, Row](), dict[int, str]()
    is_whole = bool(job and job.takes_whole_rows)
    for index, (_, raw, folder) in enumerate(found):
        try:
            asked[index] = question_in(raw, folder, columns, bool(job and job.is_rl), is_whole).row
        except BadRow as error:
            unanswered[index] = str(error)
    if not asked:
        raise InputError(f"{found[0][0]}: {unanswered[0]}")
    model, clipped = NamedModel(request["model"], status), 0
    length = request["length"] or max(DEFAULT_LENGTH, job.longest_reply if job else 0)
    with model.policy(length, 0) as policy:
        turns = _answers(model, policy, job, [*asked.values()], request["system"])
        for index, turn in zip(asked, turns, strict=True):
            if isinstance(turn, Unfit):
                unanswered[index] = f"{turn}."
            else:
                answers[index] = turn.given
                clipped += turn.clipped
    _write(data, found, NewColumn(column, answers), Path(request["to"]))
    if unanswered:
        first = min(unanswered)
        example = one_line(f"{found[first][0]}: {unanswered[first]}").rstrip(".")
        note(f"Left {counted(len(unanswered), 'row')} without an answer (first: {example}).")
    if clipped:
        note(f"Cut {counted(clipped, 'answer')} short, at {length:,} tokens. See --length.")
    return {"rows": len(found), "answered": len(answers), "column": column}


def _answers(
    model: NamedModel, policy: CachedPolicy, job: Job | None, rows: list[Row], system: str | None
) -> Iterator[Turn | Unfit]:
    """A run's tools are called, and its agent plays, as in training."""
    if not (job and (job.agent or job.tools)):
        yield from model.answers(policy, rows, system)
        return
    with closing(open_player(job.agent, job.tools, job.rl, has_rewards=True)) as player:
        for episode in model.episodes(policy, player, rows, system, job.seed):
            yield Unfit(episode.error.rstrip(".")) if episode.error else episode.final


def _read(data: Data, job: Job | None, note: Callable[[str], None]) -> tuple[list[Found], dict[str, str]]:
    """With the columns of training, unless others are given or the file has none of those."""
    mappings = [data.columns] if data.columns or not job else trained_columns(job)
    for columns in [*mappings, {}]:
        data.columns, account = columns, Account()
        found = list(every_row(data, account))
        if not found:
            raise InputError(f"{data.source} holds no rows.")
        if any(has_columns(raw, columns) for _, raw, _ in found[:100]):
            break
    if mappings and mappings[0] and not columns:
        wanted = ", ".join(f'{ours} = "{theirs}"' for ours, theirs in mappings[0].items())
        note(f"The file lacks the columns of {wanted}, so its rows are read as they are.")
    for line in account.lines().values():
        note(line)
    return found, columns


def _write(data: Data, found: list[Found], column: NewColumn, target: Path) -> None:
    file = only_file(data)
    if file and copy_with_column(file, read_options(data, Account()), column, target):
        return
    if not (split_function(data.source or "") or has_card(data)):
        found = list(every_row(data, Account(), keeps_values=True))  # a prompt has each cell as it is shown
    rows = (_as_row(place, raw) for place, raw, _ in found)
    write_rows(target, [row | {column.name: column.cells.get(index)} for index, row in enumerate(rows)])


def _as_row(place: str, raw: Any) -> Row:
    if isinstance(raw, BadRow):
        raise InputError(f"{place}: {raw}")
    return dict(raw) if isinstance(raw, dict) else {"messages" if isinstance(raw, list) else "text": raw}


def _free_column(wanted: str | None, rows: list[Row]) -> str:
    taken, name = {name.strip().lower() for row in rows for name in row}, wanted or "answer"
    if wanted and wanted.strip().lower() in taken:
        raise InputError(f"The file has a column {wanted} already.", "Choose another --column.")
    while name.lower() in taken:
        name = f"model_{name}"
    return name
