"""A source's usable rows, and an account of everything else in it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from cockpit.config.algorithms import Kind
from cockpit.config.job import Data
from cockpit.data.account import Account
from cockpit.data.formats.chats import is_plain_chat
from cockpit.data.kinds import rows_for, whole_row
from cockpit.data.questions import question_of, reward_columns
from cockpit.data.rows import BadRow, Row
from cockpit.data.sources import Found, Source, open_source
from cockpit.data.unused import UnusedColumns
from cockpit.errors import InputError

PlacedRow = tuple[str, Row]
Parts = dict[str, Iterator[PlacedRow]]


@dataclass(frozen=True)
class RewardNeeds:
    """What a job's rewards ask of its rows."""

    reads: Callable[[str], bool] = lambda column: True
    check: Callable[[Row], list[str]] = lambda row: []
    """Raises BadRow, or returns what the row will be trained without."""
    has_rewards: bool = False
    """In sft, dpo and kto, a row then keeps what they read under `columns`."""
    takes_whole_rows: bool = False


@dataclass
class Reader:
    data: Data
    kind: Kind | None
    account: Account = field(default_factory=Account)
    rewards: RewardNeeds = field(default_factory=RewardNeeds)
    open_source: Callable[[Data, Account], Source] = open_source
    _unused: UnusedColumns = field(default_factory=UnusedColumns)

    def open(self) -> tuple[Parts, Parts]:
        """The rows to train on and those of the source's own validation split, by config."""
        source = self.open_source(self.data, self.account)
        main, validation = (
            {name: self._read(name, found) for name, found in parts.items()}
            for parts in (source.parts, source.validation)
        )
        return main, validation

    def _read(self, part: str, found: Iterator[Found]) -> Iterator[PlacedRow]:
        data, kind, account = self.data, self.kind, self.account
        is_empty, keeps_columns = True, self.rewards.has_rewards and kind is not Kind.PROMPTS
        for place, raw, folder in found:
            is_empty = False
            if kind is Kind.DEMONSTRATIONS and not (data.columns or keeps_columns) and is_plain_chat(raw):
                yield place, raw
                continue
            try:
                is_whole = self.rewards.takes_whole_rows
                rows = (
                    [whole_row(raw, folder, data.columns)]
                    if is_whole
                    else rows_for(kind, raw, folder, data.columns)
                )
                if keeps_columns:
                    rows = [row | {"columns": self._read_by_rewards(raw)} for row in rows]
                asked = [q.row for q in map(question_of, rows) if q and q.answer] if keeps_columns else rows
                lacking = [part for row in asked for part in self.rewards.check(row)]
            except BadRow as error:
                if not data.skip_bad_rows:
                    raise InputError(f"{place}: {error}") from error
                account.drop("unreadable", f"{place}: {error}".rstrip("."))
                continue
            for what in lacking:
                account.lose(what, place)
            for name in () if is_whole else self._unused.of(raw, partial(self._trained, folder)):
                is_read = (kind is Kind.PROMPTS or keeps_columns) and self.rewards.reads(name)
                if name.lower() != "split" and not is_read:
                    account.leave_unused(data.label, f"the column {name}")
            for row in rows:
                if kind is not Kind.PROMPTS and "chosen" in row and row["chosen"] == row["rejected"]:
                    account.drop("chosen and rejected are the same", place)
                elif kind is Kind.DEMONSTRATIONS and row.get("label") is False:
                    account.drop("labelled as a bad answer", place)
                else:
                    yield place, row
        if is_empty:
            what = "prompts" if kind is Kind.PROMPTS else "rows"
            raise InputError(f"{data.source or 'The list'} {part}".rstrip() + f" holds no {what}.")

    def _read_by_rewards(self, raw: Any) -> Row:
        columns = reward_columns(raw, self.data.columns)
        return {
            name: value for name, value in columns.items() if name == "prompt" or self.rewards.reads(name)
        }

    def _trained(self, folder: Path | None, raw: Any) -> list[Row]:
        """An RL row keeps every column, but only some reach the model or a reward."""
        rows = rows_for(self.kind, raw, folder, self.data.columns)
        if self.kind is not Kind.PROMPTS:
            return rows
        shown = ("prompt", "images", "tools", "chat_template_kwargs")
        return [{k: v for k, v in row.items() if k in shown or self.rewards.reads(k)} for row in rows]


def read_rows(
    data: Data, kind: Kind | None, account: Account | None = None, rewards: RewardNeeds | None = None
) -> Iterator[PlacedRow]:
    """Those to train on."""
    reader = Reader(data, kind, account or Account(), rewards or RewardNeeds())
    main, validation = reader.open()
    if validation:
        reader.account.leave_unused(data.label, "the validation split, which a run holds out")
    for rows in main.values():
        yield from rows
