"""CSV and its relatives. The csv module splits the cells, and they stay text: 007 is not 7."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile, islice
from typing import Any, NamedTuple

from cockpit.data.readers.file import File, RawRow, ReadOptions
from cockpit.data.readers.table import TOP_ROWS, header_index, is_blank, named_rows, names_among
from cockpit.errors import InputError
from cockpit.files import MAX_LINE, numbered_lines

csv.field_size_limit(MAX_LINE)
ONE_COLUMN = "\x1f"
"""The delimiter of a table that has none. It is a control character, so it splits no text."""
_QUOTES_REMEDY = (
    """Check its quotation marks. Set quotes = false if none enclose cells, or "'" if those do."""
)
_DELIMITERS = ",;\t|"
_SAMPLED_LINES, _SAMPLED_CHARACTERS = 2000, 2_000_000


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header_line: int
    width: int
    quote: str = '"'
    """The mark that encloses cells. Without one, quotation marks are text."""
    is_padded: bool = False
    """Whether a space follows each delimiter. Otherwise such a space may be an indent."""


class CsvRecord(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


def read_table(file: File, options: ReadOptions) -> Iterator[RawRow]:
    if layout := layout_of(file, options):
        rows = ((record.first_line, record.cells) for record in records(file, layout, options))
        advice = f"Put text with {layout.delimiter!r} in quotes."
        yield from named_rows(f"{file}, line", rows, advice, options)


def is_table(file: File, options: ReadOptions) -> bool:
    """Return whether a text file has a header with known names, or tabs that line up."""
    lines = list(islice((line for _, line in numbered_lines(file, options.encoding) if line.strip()), 20))
    tabs = {line.strip().count("\t") for line in lines}
    rows = (record.cells for delimiter in _DELIMITERS for record in _top_records(lines[:5], delimiter, '"'))
    has_header = any(len(names_among(cells, options.known_columns)) > 1 for cells in rows)
    return has_header or (len(lines) > 1 and len(tabs) == 1 and tabs != {0})


def layout_of(file: File, options: ReadOptions) -> Layout | None:
    """Parse the first rows in each dialect, and return the one that fits best, or None for an empty file."""
    lines = _sample(file, options)
    delimiters = sorted(_DELIMITERS, key=lambda delimiter: file.suffix == ".tsv" and delimiter != "\t")
    readings = [
        reading
        for delimiter in delimiters
        for quote in _possible_quotes(lines, delimiter, options)
        for is_padded in (True, False)
        if (reading := _reading(lines, delimiter, quote, is_padded, options))
    ]
    if readings:
        return max(readings, key=lambda reading: reading[0])[1]
    quote = _possible_quotes(lines, ONE_COLUMN, options)[0]
    if not (top := _top_records(lines, ONE_COLUMN, quote)):
        return None
    start = header_index([(record.first_line, record.cells) for record in top], options)
    return Layout(ONE_COLUMN, top[start].first_line, 1, quote)


def records(file: File, layout: Layout, options: ReadOptions) -> Iterator[CsvRecord]:
    """Yield the header and every record below it."""
    lines = islice(numbered_lines(file, options.encoding), layout.header_line - 1, None)
    taken = deque[tuple[int, str]]()

    def texts() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line[1]

    reader = _reader(texts(), layout.delimiter, layout.quote, layout.is_padded, is_strict=True)
    may_be_text = (
        layout.delimiter == "\t" and options.quotes is None and not _shows_quoting(_sample(file, options))
    )
    while True:
        taken.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            cells = _split_at_delimiters(taken[0][1], layout)
            # A cell may begin with a quotation, as in: "Hello" she said.
            if len(taken) > 1 or len(cells) != layout.width or any(map(_is_enclosed, cells)):
                raise InputError(f"{file}, line {taken[0][0]}: {error}.", _QUOTES_REMEDY) from error
        if len(taken) > 1 and may_be_text and all(_is_whole_row(line, layout) for _, line in taken):
            raise InputError(
                f"{file}, line {taken[0][0]}: quotation marks join {len(taken)} lines that look like rows.",
                "If they are rows, set quotes = false in the source. If they are one, set quotes = true.",
            )
        yield CsvRecord(taken[0][0], taken[-1][0], cells)


def _reading(
    lines: Sequence[str], delimiter: str, quote: str, is_padded: bool, options: ReadOptions
) -> tuple[tuple[float, ...], Layout] | None:
    """Return how well a dialect fits and the layout that it gives, or None unless it has several columns."""
    if not (top := _top_records(lines, delimiter, quote, is_padded)):
        return None
    start = header_index([(record.first_line, record.cells) for record in top], options)
    header, rows = top[start], top[start:]
    width, known = len(header.cells), len(names_among(header.cells, options.known_columns))
    if is_padded and lines[header.first_line - 1].count(f"{delimiter} ") < width - 1:
        return None
    even = sum(len(record.cells) == width for record in rows)
    fit = (even - (len(rows) - even)) / len(top)
    if width == 1 or (start and not known and fit <= 0.5):
        return None
    table = lines[header.first_line - 1 : top[-1].last_line]
    try:
        list(_reader(table, delimiter, quote, is_padded, is_strict=True))
    except csv.Error:  # A closing quotation mark is followed by something other than this delimiter.
        fit -= 0.5
    if strays := _stray_quotes(table, delimiter):
        fit -= 0.25
    layout = Layout(delimiter, header.first_line, width, quote, is_padded)
    return (min(known, 2), fit, -strays, width), layout


def _sample(file: File, options: ReadOptions) -> list[str]:
    lines, size = [], 0
    for _, line in islice(numbered_lines(file, options.encoding), _SAMPLED_LINES):
        lines.append(line)
        size += len(line)
        if size > _SAMPLED_CHARACTERS:
            break
    return lines


def _reader(
    lines: Iterable[str], delimiter: str, quote: str, is_padded: bool, is_strict: bool = False
) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
    return csv.reader(
        lines,
        delimiter=delimiter,
        quotechar=quote or None,
        quoting=quoting,
        skipinitialspace=is_padded,
        strict=is_strict,
    )


def _top_records(
    lines: Sequence[str], delimiter: str, quote: str, is_padded: bool = False
) -> list[CsvRecord]:
    """Return the first records that are not blank."""
    reader = _reader(lines, delimiter, quote, is_padded)
    found, end = list[CsvRecord](), 0
    with suppress(csv.Error):  # Reading the whole file reports it, with its line.
        for cells in reader:
            start, end = end + 1, reader.line_num
            if not is_blank(cells):
                found.append(CsvRecord(start, end, cells))
            if len(found) == TOP_ROWS:
                break
    return found


def _possible_quotes(lines: Sequence[str], delimiter: str, options: ReadOptions) -> list[str]:
    """Return the marks that may enclose cells, the likeliest first."""
    if isinstance(options.quotes, str):
        return [options.quotes]
    if options.quotes is not None:
        return ['"' if options.quotes else ""]
    edge = re.escape(delimiter)
    enclosed = re.compile(f"(?:^|{edge})'(?:[^']|'')*+'(?:{edge}|$)")
    usual = '"' if _has_quotes(lines, delimiter) else ""
    cells = (cell for line in lines for cell in enclosed.findall(line))
    return [usual, "'"] if any(delimiter in cell.strip(delimiter) for cell in cells) else [usual]


def _has_quotes(lines: Sequence[str], delimiter: str) -> bool:
    """Return whether quotation marks enclose cells. Many programs write tabs and no quoting at all."""
    if delimiter != "\t":
        return True
    table = list(dropwhile(lambda line: "\t" not in line, lines))
    return len({line.count("\t") for line in table if line.strip()}) > 1 or not _stray_quotes(table, "\t")


def _shows_quoting(lines: Sequence[str]) -> bool:
    """Return whether a file with tabs has a doubled quotation mark, or a line with only enclosed cells."""
    return any(
        re.search(r'[^\t]""|""[^\t\n]', line) or all(map(_is_enclosed, line.split("\t"))) for line in lines
    )


def _stray_quotes(lines: Sequence[str], delimiter: str) -> int:
    """Count the quotation marks in places where a writer with this delimiter leaves none."""
    text = f'[^"\n{re.escape(delimiter)}]'
    return len(re.findall(f'{text}"(?={text})', "".join(lines).replace(f'{delimiter} "', delimiter)))


def _split_at_delimiters(line: str, layout: Layout) -> list[str]:
    return line.rstrip("\n").split(layout.delimiter)


def _is_enclosed(cell: str) -> bool:
    return cell.strip().startswith('"') and cell.strip().endswith('"')


def _is_whole_row(line: str, layout: Layout) -> bool:
    cells = _split_at_delimiters(line, layout)
    return len(cells) == layout.width and all(cell.strip('" ') for cell in cells)
