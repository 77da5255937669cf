"""Rows of a table whose cells have been split: finding its header, and naming each cell."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any

from cockpit.data.formats.chats import CHATS, QUESTIONS
from cockpit.data.readers.file import RawRow, ReadOptions
from cockpit.data.rows import NO_HEADER, BadRow
from cockpit.errors import InputError
from cockpit.text import one_line

TOP_ROWS = 50
"""The header is sought among this many rows that are not blank."""
_MOST_TITLE_ROWS = 10
_READ_ALONE = (*QUESTIONS, *CHATS, "text")
_NUMBER = re.compile(r"[-+]?[\d.,]*\d%?")

NumberedCells = tuple[int, list[Any]]
"""A row's number in its file, and its cells."""


def is_blank(cells: Sequence[Any]) -> bool:
    return not any(map(_name, cells))


def names_among(cells: Sequence[Any], names: Collection[str]) -> set[str]:
    """Return the cells that spell one of the given lower-case names."""
    return {name for name in map(_name, cells) if name in names}


def header_index(top: Sequence[NumberedCells], options: ReadOptions) -> int:
    """Return the place of the header among a table's first rows, none of which is blank.

    The header is the first full row, and what stands above it is a title. Only the names that the job maps,
    or those of a known format, can show that it is another row.
    """
    if not options.has_header:
        return 0
    rows = [[_name(cell) for cell in cells] for _, cells in top]
    filled = [sum(map(bool, row)) for row in rows]
    counts = Counter(filled)
    # A table may have a column that is empty throughout, as when its answers are yet to be filled in.
    usual = max(max(counts, key=lambda count: (counts[count], count)), min(max(filled[:3]), 2))
    first = next(index for index, count in enumerate(filled) if count >= usual)
    if first and top[first][0] == top[first - 1][0] + 1 and _has_unnamed_columns(rows, first - 1, options):
        first -= 1

    def evidence(index: int) -> tuple[int, int]:
        # A value may be a word such as Question too. A name does not come again in its own column.
        names = [name for place, name in enumerate(rows[index]) if not _recurs(rows, index, place)]
        mapped = len(names_among(names, options.mapped_columns))
        known = len(names_among(names, options.known_columns))
        if index < first:
            # A title may be a word such as Summary, but the header of a lone column has no cell beside it.
            is_lone = len(rows[index]) == 1 and top[index + 1][0] == top[index][0] + 1
            return mapped, known if known > 1 or (is_lone and names_among(names, _READ_ALONE)) else 0
        return mapped, known if known > 1 or index == first else 0

    if any(evidence(first)):
        return max([first, *range(first)], key=evidence)
    return max([first, *range(min(len(rows), _MOST_TITLE_ROWS))], key=evidence)


def named_rows(
    place: str, rows: Iterator[NumberedCells], advice_on_surplus: str | None, options: ReadOptions
) -> Iterator[RawRow]:
    """Yield the rows under the first one's names. In CSV, a surplus cell means a wrongly split row."""
    number, cells = next(rows)
    header = [str(name).strip() for name in cells]
    if not options.has_header:
        header, rows = list(map(str, range(len(cells)))), chain([(number, cells)], rows)
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{place} {number}: two columns are called {one_line(repeated[0], 40)}.", NO_HEADER)
    for number, cells in rows:
        values = [_trimmed(cell) if isinstance(cell, str) else cell for cell in cells]
        if advice_on_surplus and any(values[len(header) :]):
            problem = BadRow(f"more cells than columns. {advice_on_surplus}")
            yield RawRow(f"{place} {number}", problem, number=number)
        elif values.count("") < len(values) and (values != header or not options.has_header):
            row = {}
            for position, (name, value) in enumerate(zip_longest(header, values, fillvalue=""), 1):
                if name:
                    row[name] = value
                elif value != "" and options.keeps_values:
                    row[f"column {position}"] = value
                elif value != "":
                    options.leave_unused(f"column {position}, which has no name")
            yield RawRow(f"{place} {number}", row, number=number)


def _name(cell: Any) -> str:
    return str(cell).strip().lower()


def _has_unnamed_columns(rows: list[list[str]], index: int, options: ReadOptions) -> bool:
    """Return whether the row right above the first full one is a header that lacks some names."""
    row, below = rows[index], rows[index + 1]
    width = max(place for place, cell in enumerate(below, 1) if cell)
    named = [place for place, cell in enumerate(row, 1) if cell]
    if len(row) < width or len(names_among(below, options.known_columns)) > 1:
        return False
    if named[-1] == width:  # pandas leaves its index without a name.
        return True
    has_values = any(
        _NUMBER.fullmatch(cell) or _recurs(rows, index + 1, place) for place, cell in enumerate(below) if cell
    )
    return len(named) > 1 and (has_values or bool(names_among(row, options.known_columns)))


def _recurs(rows: list[list[str]], index: int, place: int) -> bool:
    """Return whether a cell comes again in its column. Files that were joined repeat their whole header."""
    row = rows[index]
    return any(other[place : place + 1] == [row[place]] and other != row for other in rows)


def _trimmed(cell: str) -> str:
    """Strip a cell's stray spaces. An indent stays, and so does all of a cell that has several lines."""
    if not cell.strip():
        return ""
    if "\n" in cell:
        return cell
    return cell.rstrip() if cell.startswith(("  ", "\t")) else cell.strip()
