"""Finding the columns that make no difference to a row, by reading it without each in turn."""

from collections.abc import Callable, Iterator
from typing import Any

from cockpit.data.rows import BadRow, Row

_MOST_SHAPES = 500
_FRAMING = {"role", "from", "type", "id", "class_", "source", "status"}

Column = tuple[str, ...]
"""A column, or a column and a key of the objects that it lists."""


class Shapes:
    """The sets of filled columns that rows have had. Only the first row of each needs to be tried."""

    def __init__(self) -> None:
        self._seen: set[frozenset[Column]] = set()

    def is_new(self, raw: Any) -> bool:
        if not isinstance(raw, dict) or len(self._seen) >= _MOST_SHAPES:
            return False
        shape = frozenset(_filled(raw))
        is_new = shape not in self._seen
        self._seen.add(shape)
        return is_new


def unused_columns(raw: Row, read: Callable[[Any], Any]) -> Iterator[str]:
    columns, whole = _filled(raw), read(raw)
    # What goes stays gone, so that of two columns that say the same, only one is unused.
    for column in [c for depth in (1, 2) for c in reversed(columns) if len(c) == depth]:
        if column[0] not in raw:
            continue
        try:
            is_unused = read(less := _without(raw, column)) == whole
        except BadRow:
            continue
        if is_unused:
            raw = less
            yield ".".join(column)


def _filled(raw: Row) -> dict[Column, None]:
    columns: dict[Column, None] = {}
    for name, value in raw.items():
        if not is_empty(value):
            columns[name,] = None
        if not isinstance(value, list):
            continue
        for item in value:
            # A key that only frames an item, or that is at its usual value, says nothing of its own.
            inner = item.items() if isinstance(item, dict) else ()
            columns |= {(name, key): None for key, v in inner if key not in _FRAMING and not _is_usual(v)}
    return columns


def is_empty(value: Any) -> bool:
    return value in (None, "", "[]", [], {}) or value != value


def _is_usual(value: Any) -> bool:
    return is_empty(value) or value in (0, 1)


def _without(raw: Row, column: Column) -> Row:
    def less(table: Any, name: str) -> Any:
        return {k: v for k, v in table.items() if k != name} if isinstance(table, dict) else table

    if len(column) == 1:
        return less(raw, column[0])
    return raw | {column[0]: [less(item, column[1]) for item in raw[column[0]]]}
