"""JSON Lines, and JSON in the layouts that people save. Never through Arrow, which retypes values."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from cockpit.data.formats.messages import are_messages
from cockpit.data.readers.file import File, RawRow, ReadOptions, split_role
from cockpit.data.rows import BadRow, Row
from cockpit.errors import InputError
from cockpit.files import MAX_LINE, numbered_lines, text_chunks

MAX_DOCUMENT = 500_000_000
"""The most characters in one object that holds all the rows, which has to be parsed whole."""

_BETWEEN_ROWS = re.compile(r"[\s,]*")
_WRAPPERS = ("data", "rows", "records", "examples", "instances", "items", "samples", "train")
_ITEM_KEYS = {"role", "from", "class_"}


def read_json_lines(file: File, options: ReadOptions) -> Iterator[RawRow]:
    first, rest = _beginning(file, options)
    is_one_value = not rest and len(first) > 900_000  # One line is longer than the chunk.
    if is_one_value or first == "{" or (first.startswith("[") and not _is_list_a_line(first, rest)):
        return _unwrapped(file, _values(file, options), options)
    return _unwrapped(file, _lines(file, options), options)


def read_json(file: File, options: ReadOptions) -> Iterator[RawRow]:
    read = _lines if _is_list_a_line(*_beginning(file, options)) else _values
    return _unwrapped(file, read(file, options), options)


def _beginning(file: File, options: ReadOptions) -> tuple[str, str]:
    """Return the first line, and some of what follows it."""
    first, _, rest = next(text_chunks(file, options.encoding), "").strip().partition("\n")
    return first.strip(), rest


def _is_list_a_line(first: str, rest: str) -> bool:
    """Return whether the first line is a list that is one row: a conversation, or cells."""
    try:
        value = json.loads(first) if first.startswith("[") else None
    except (ValueError, RecursionError):
        return False
    return are_messages(value) or bool(rest and _are_cells(value))


def _lines(file: File, options: ReadOptions) -> Iterator[RawRow]:
    for number, line in numbered_lines(file, options.encoding):
        if not line.strip():
            continue
        try:
            value = json.loads(line.strip().removeprefix("\ufeff").removesuffix(","))
        except json.JSONDecodeError as error:
            value = BadRow(f"not valid JSON ({error.msg} at column {error.colno}).")
        except (ValueError, RecursionError):
            value = BadRow("not valid JSON (too deep, or too long a number).")
        yield RawRow(f"{file}, line {number}", value)


def _values(file: File, options: ReadOptions) -> Iterator[RawRow]:
    """Yield the items of an array, or a series of values, one at a time."""
    chunks, decoder = text_chunks(file, options.encoding), json.JSONDecoder()
    text, start, line = "", 0, 1
    in_array, has_ended = False, False
    while True:
        gap = _BETWEEN_ROWS.match(text, start)
        assert gap
        line, start = line + gap[0].count("\n"), gap.end()
        if text[start : start + 1] == ("]" if in_array else "["):
            in_array, start = not in_array, start + 1
            continue
        try:
            row, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            if has_ended and start == len(text) and not in_array:
                return
            position, why = getattr(error, "pos", start), getattr(error, "msg", "too deep")
            may_go_on = why.startswith("Unterminated") or (why != "too deep" and position > len(text) - 16)
            limit = MAX_LINE if in_array or len(text) - position > MAX_LINE else MAX_DOCUMENT
            if has_ended or not may_go_on or len(text) - start > limit:
                why = f"or a value of over {limit:,} characters" if may_go_on and not has_ended else why
                at = line + text.count("\n", start, position)
                raise InputError(f"{file}, line {at}: not valid JSON ({why}).") from error
            # The text is doubled, so that a large value is not parsed once for every chunk.
            more = "".join(islice(chunks, 1 + (len(text) - start) // 1_000_000))
            text, start, has_ended = text[start:] + more, 0, not more
            continue
        yield RawRow(f"{file}, line {line}", row)
        line, start = line + text.count("\n", start, end), end


def _unwrapped(file: File, rows: Iterator[RawRow], options: ReadOptions) -> Iterator[RawRow]:
    """Yield the rows, or those within the file's one object if that holds them all."""
    top = list(islice(rows, 2))
    whole = top[0].value if len(top) == 1 and isinstance(top[0].value, dict) else {}
    if not (tables := _tables_in(whole, options)):
        yield from (row._replace(value=_numbered(row.value)) for row in chain(top, rows))
    for key, table in tables.items():
        for number, row in enumerate(table, 1):
            yield RawRow(f"{file}, {key + ' ' if len(tables) > 1 else ''}row {number}", _numbered(row), key)


def _numbered(row: Any) -> Any:
    """Turn a list of cells into a row whose columns are 0, 1 and so on."""
    return {str(place): cell for place, cell in enumerate(row)} if _are_cells(row) else row


def _are_cells(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and not any(isinstance(cell, dict) for cell in value)


def _tables_in(whole: dict[str, Any], options: ReadOptions) -> dict[str, list[Any]]:
    """Return the object's tables by key, in any of pandas' orientations, or none if it is itself a row."""
    names, cells = list(whole), list(whole.values())
    is_row = any(name.strip().lower() in options.known_columns for name in names)
    if isinstance(whole.get("columns"), list) and isinstance(whole.get("data"), list):
        return {"": [dict(zip(whole["columns"], row, strict=True)) for row in whole["data"]]}
    lists = {
        name: value
        for name, value in whole.items()
        if name != "segments"
        and (_holds_rows(value, options) or (not is_row and _is_named_as_rows(name, value)))
    }
    if lists and (not is_row or any(name.lower() in _WRAPPERS for name in lists)):
        for name in names:
            if name not in lists:
                options.leave_unused(f"the key {name}")
        return lists
    if cells and all(isinstance(cell, list) and not _holds_items(cell) for cell in cells):
        if len({len(cell) for cell in cells}) == 1 and len(cells[0]) * len(cells) > 1:
            return {"": [dict(zip(names, row, strict=True)) for row in zip(*cells, strict=True)]}
    elif cells and all(isinstance(cell, dict) and cell for cell in cells):
        index = list(dict.fromkeys(key for cell in cells for key in cell))
        if all(key.isdecimal() for key in index):
            return {"": [{name: whole[name].get(key) for name in names} for key in sorted(index, key=int)]}
        if not is_row and all(_has_known_column(cell, options) for cell in cells):
            return {"": cells}
    return {}


def _holds_rows(value: Any, options: ReadOptions) -> bool:
    is_objects = isinstance(value, list) and value and isinstance(value[0], dict)
    return bool(is_objects and not _holds_items(value) and _has_known_column(value[0], options))


def _is_named_as_rows(name: str, value: Any) -> bool:
    """Return whether a key such as `train` or `data` holds a list, whatever columns its rows have."""
    is_list = isinstance(value, list) and bool(value) and not _holds_items(value)
    is_of_rows = is_list and (isinstance(value[0], dict | list) or name.lower() == split_role(name))
    return is_of_rows and bool(name.lower() in _WRAPPERS or split_role(name))


def _holds_items(value: list[Any]) -> bool:
    """Return whether a list holds the parts of one row, such as messages."""
    return any(isinstance(item, dict) and _ITEM_KEYS & item.keys() for item in value[:1])


def _has_known_column(row: Row, options: ReadOptions) -> bool:
    return any(name.strip().lower() in options.known_columns for name in row)
