"""CSV and its relatives, and workbooks. Cells stay text: 007 is not 7."""

import csv
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, time
from itertools import chain, dropwhile, islice, zip_longest
from typing import Any

from cockpit.data.readers.file import File, RawRow, ReadOptions
from cockpit.data.rows import BadRow
from cockpit.errors import InputError
from cockpit.files import MAX_LINE, numbered_lines

csv.field_size_limit(MAX_LINE)
_DELIMITERS = ",;\t|"
_TOP_ROWS = 20
_LARGEST_READ_WHOLE = 2**21
"""Bytes of a workbook. A larger one is read a row at a time, which does not show merged cells."""

NumberedCells = tuple[int, list[str]]


def read_table(file: File, options: ReadOptions) -> Iterator[RawRow]:
    lines = dropwhile(lambda line: not any(_rough_cells(line[1])), numbered_lines(file, options.encoding))
    top = list(islice(lines, _TOP_ROWS))
    if not top:
        return
    start = _header_index([_rough_cells(line) for _, line in top], options.known_columns)
    first, header = top[start]
    delimiter = csv.Sniffer().sniff(header, _DELIMITERS).delimiter if len(_rough_cells(header)) > 1 else ","
    # A space after the delimiter is padding only if the header has it too. Otherwise it may be an indent.
    is_padded = f"{delimiter} " in header
    text = (line for _, line in chain(top[start:], lines))
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=is_padded, strict=True)

    def numbered() -> Iterator[NumberedCells]:
        number = first
        try:
            for cells in reader:
                yield number, cells
                number = first + reader.line_num
        except csv.Error as error:
            raise InputError(f"{file}, line {number}: {error}.", "Check its quotation marks.") from error

    advice = f"Put text with {delimiter!r} in quotes."
    yield from _rows(f"{file}, line", numbered(), advice, options)


def is_table(lines: Sequence[str], known_columns: Collection[str]) -> bool:
    """Whether the first lines of a text file have a header, or tabs that line up."""
    tabs = {line.strip().count("\t") for line in lines}
    has_header = any(len(set(_rough_cells(line)) & set(known_columns)) > 1 for line in lines[:5])
    return has_header or (len(lines) > 1 and len(tabs) == 1 and tabs != {0})


def read_workbook(file: File, options: ReadOptions) -> Iterator[RawRow]:
    """The first sheet with known columns, and every other that has the same ones."""
    import openpyxl  # slow to import

    with file.open("rb") as opened:
        tables = {}
        is_large = opened.seek(0, os.SEEK_END) > _LARGEST_READ_WHOLE
        for sheet in openpyxl.load_workbook(opened, read_only=is_large, data_only=True).worksheets:
            if is_large:
                sheet.reset_dimensions()  # some programs record a smaller size than the real one
            merged = {} if is_large else _merged_downwards(sheet)
            texts = (
                [_cell_text(merged.get(cell, cell) if merged else cell) for cell in row]
                for row in sheet.iter_rows()
            )
            rows = enumerate(texts, 1)
            filled = (row for row in rows if any(map(str.strip, row[1])))
            top = list(islice(filled, _TOP_ROWS))
            if top and sheet.sheet_state != "visible":
                options.leave_unused(f"the hidden sheet {sheet.title}")
            elif top:
                names = [[cell.strip().lower() for cell in cells] for _, cells in top]
                start = _header_index(names, options.known_columns)
                tables[sheet.title] = set(names[start]) - {""}, chain(top[start:], filled)
        headers = [header for header, _ in tables.values()]
        main = max(headers, key=lambda header: _familiarity(header, options.known_columns), default=None)
        for title, (header, cells) in tables.items():
            if header == main:
                for row in _rows(f"{file}, sheet {title}, row", cells, None, options):
                    yield row._replace(split=title)
            else:
                options.leave_unused(f"the sheet {title}")


def _merged_downwards(sheet: Any) -> dict[Any, Any]:
    """A cell that spans several rows belongs to each of them."""
    return {
        sheet.cell(row, span.min_col): span.start_cell
        for span in sheet.merged_cells.ranges
        for row in range(span.min_row + 1, span.max_row + 1)
    }


def _rough_cells(line: str) -> list[str]:
    """Before the delimiter is known."""
    return [cell.strip().strip("\"'").strip().lower() for cell in re.split(f"[{_DELIMITERS}]", line)]


def _familiarity(names: Iterable[str], known_columns: Collection[str]) -> int:
    return min(len(set(names) & set(known_columns)), 2)


def _header_index(rows: list[list[str]], known_columns: Collection[str]) -> int:
    """A title may stand above the header. It has fewer known names, or fewer cells than the rows below."""
    widths = [sum(map(bool, row)) for row in rows]
    [(usual, _)] = Counter(filter(None, widths)).most_common(1)

    def likelihood(index: int) -> tuple[int, bool]:
        # A value may be a word such as Question too. Under a full row, it takes more to be a name.
        own, others = rows[index], rows[:index] + rows[index + 1 :]
        is_under_a_row = index > 0 and widths[index - 1] >= usual
        names = [name for name in own if not (is_under_a_row and any(name in row for row in others))]
        known = _familiarity(names, known_columns)
        is_enough = not is_under_a_row or known >= min(usual, 2)
        is_alone = known == widths[index]  # quoted text below it may only seem to have more cells
        is_full = widths[index] >= usual
        return known * (is_enough and (known > 1 or is_alone or is_full)), is_full

    return max((index for index, width in enumerate(widths) if width), key=likelihood)


def _rows(
    place: str, rows: Iterator[NumberedCells], advice_on_surplus: str | None, options: ReadOptions
) -> Iterator[RawRow]:
    """In a CSV file, a cell beyond the header means that the row has been split wrongly."""
    number, cells = next(rows)
    header = [name.strip() for name in cells]
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{place} {number}: two columns are called {repeated[0]}.")
    for number, cells in rows:
        values = list(map(_trimmed, cells))
        if advice_on_surplus and any(values[len(header) :]):
            yield RawRow(f"{place} {number}", BadRow(f"more cells than columns. {advice_on_surplus}"))
        elif any(values) and values != header:
            pairs = list(zip_longest(header, values, fillvalue=""))
            for position, (name, value) in enumerate(pairs, 1):
                if value and not name:
                    options.leave_unused(f"column {position}, which has no name")
            yield RawRow(f"{place} {number}", {name: value for name, value in pairs if name})


def _trimmed(cell: str) -> str:
    """A stray space goes. An indent stays, and so does all of a cell that has several lines."""
    if not cell.strip():
        return ""
    if "\n" in cell:
        return cell
    return cell.rstrip() if cell.startswith(("  ", "\t")) else cell.strip()


def _cell_text(cell: Any) -> str:
    """As the sheet shows it, for the formats that change a value's meaning."""
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None or cell.data_type == "e":  # an error such as #N/A is no text
        return ""
    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n")
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if "%" in cell.number_format:
        return f"{100 * value:.15g}%"
    if digits := re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format):
        return f"{value:0{len(digits[0])}.{len(digits[2] or '')}f}"
    return str(value) if isinstance(value, int) else f"{value:.15g}"
