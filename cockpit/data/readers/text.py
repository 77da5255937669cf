"""A .txt file: a row a line, unless it is a table or JSON Lines under that name."""

import re
from collections.abc import Callable, Iterator
from itertools import islice

from cockpit.data.readers.file import File, RawRow, ReadOptions
from cockpit.data.readers.json_rows import read_json_lines
from cockpit.data.readers.table import is_table, read_table
from cockpit.files import numbered_lines

Reader = Callable[[File, ReadOptions], Iterator[RawRow]]

_JSON_OBJECT = re.compile(r'\s*(\[\s*)?\{\s*"[^"]+"\s*:')


def read_text(file: File, options: ReadOptions) -> Iterator[RawRow]:
    return (structured_reader(file, options) or _read_lines)(file, options)


def structured_reader(file: File, options: ReadOptions) -> Reader | None:
    top = [row.value for row in islice(_read_lines(file, options), 20)]
    if _JSON_OBJECT.match("".join(top[:3])):
        return read_json_lines
    return read_table if is_table(top, options.known_columns) else None


def _read_lines(file: File, options: ReadOptions) -> Iterator[RawRow]:
    lines = numbered_lines(file, options.encoding)
    return (RawRow(f"{file}, line {number}", line.strip()) for number, line in lines if line.strip())
