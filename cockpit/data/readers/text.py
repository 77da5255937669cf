"""Plain text: a row a line or a row a document, unless it is a table or JSON Lines under that name."""

import re
from collections.abc import Callable, Iterator
from itertools import islice

from cockpit.data.readers.delimited import is_table, read_table
from cockpit.data.readers.file import File, RawRow, ReadOptions
from cockpit.data.readers.json_rows import read_json_lines
from cockpit.errors import InputError
from cockpit.files import MAX_LINE, numbered_lines, text_chunks

Reader = Callable[[File, ReadOptions], Iterator[RawRow]]

_JSON_OBJECT = re.compile(r'\s*(\[\s*)?\{\s*"[^"]+"\s*:')


def read_text(file: File, options: ReadOptions) -> Iterator[RawRow]:
    if file.is_document:
        return read_document(file, options)
    return (structured_reader(file, options) or _read_lines)(file, options)


def read_document(file: File, options: ReadOptions) -> Iterator[RawRow]:
    text = ""
    for chunk in text_chunks(file, options.encoding):
        text += chunk
        if len(text) > MAX_LINE:
            cause = f"{file} is one document of over {MAX_LINE:,} characters."
            raise InputError(cause, "Split it into files.")
    if text.strip():
        yield RawRow(str(file), text.strip("\n"))


def structured_reader(file: File, options: ReadOptions) -> Reader | None:
    if _JSON_OBJECT.match("".join(row.value for row in islice(_read_lines(file, options), 3))):
        return read_json_lines
    return read_table if is_table(file, options) else None


def _read_lines(file: File, options: ReadOptions) -> Iterator[RawRow]:
    for number, line in numbered_lines(file, options.encoding):
        if line.strip():
            yield RawRow(f"{file}, line {number}", line.strip())
