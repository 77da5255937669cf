"""Excel's workbooks."""

import os
import re
from collections.abc import Iterator
from datetime import datetime, time
from itertools import chain, islice
from typing import Any

from cockpit.data.readers.file import File, RawRow, ReadOptions
from cockpit.data.readers.table import TOP_ROWS, NumberedCells, header_index, is_blank, named_rows

_LARGEST_READ_WHOLE = 2**21
"""The most bytes that are loaded whole. A larger workbook is read by row, which hides merged cells."""


def read_workbook(file: File, options: ReadOptions) -> Iterator[RawRow]:
    for title, cells in sheets_with_rows(file, options):
        for row in named_rows(f"{file}, sheet {title}, row", cells, None, options):
            yield row._replace(split=title)


def sheets_with_rows(file: File, options: ReadOptions) -> Iterator[tuple[str, Iterator[NumberedCells]]]:
    """Yield the rows, from the header on, of the sheet with known columns and of others like it."""
    import openpyxl  # It is slow to import.

    def familiarity(header: set[str]) -> tuple[int, int]:
        known = len(header.intersection(options.known_columns))
        return len(header.intersection(options.mapped_columns)), min(known, 2)

    with file.open("rb") as opened:
        tables = {}
        is_large = opened.seek(0, os.SEEK_END) > _LARGEST_READ_WHOLE
        for sheet in openpyxl.load_workbook(opened, read_only=is_large, data_only=True).worksheets:
            filled = (row for row in _cells(sheet, is_large, options) if not is_blank(row[1]))
            top = list(islice(filled, TOP_ROWS))
            if top and sheet.sheet_state != "visible":
                options.leave_unused(f"the hidden sheet {sheet.title}")
            elif top:
                start = header_index(top, options)
                names = {str(name).strip().lower() for name in top[start][1]} - {""}
                tables[sheet.title] = names, chain(top[start:], filled)
        main = max((header for header, _ in tables.values()), key=familiarity, default=None)
        for title, (header, cells) in tables.items():
            mapped = header.intersection(options.mapped_columns)
            if header == main or (mapped and mapped == set(options.mapped_columns).intersection(main or ())):
                yield title, cells
            else:
                options.leave_unused(f"the sheet {title}")


def _cells(sheet: Any, is_large: bool, options: ReadOptions) -> Iterator[NumberedCells]:
    if is_large:
        sheet.reset_dimensions()  # Some programs record a smaller size than the real one.
    merged = {} if is_large else _merged_downwards(sheet)
    read = _cell_value if options.keeps_values else _cell_text
    for number, row in enumerate(sheet.iter_rows(), 1):
        yield number, [read(merged.get(cell, cell) if merged else cell) for cell in row]


def _merged_downwards(sheet: Any) -> dict[Any, Any]:
    """Map each covered cell to the one that spans it, since that belongs to each of its rows."""
    return {
        sheet.cell(row, span.min_col): span.start_cell
        for span in sheet.merged_cells.ranges
        for row in range(span.min_row + 1, span.max_row + 1)
    }


def _cell_value(cell: Any) -> Any:
    """Return a number or a truth value as it is stored, and anything else as text. A code keeps its zeros."""
    is_number = isinstance(cell.value, int | float) and not re.fullmatch("00+", cell.number_format)
    return cell.value if is_number else _cell_text(cell)


def _cell_text(cell: Any) -> str:
    """Return the value as the sheet shows it, for the formats that change a value's meaning."""
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None or cell.data_type == "e":  # An error such as #N/A is no text.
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
