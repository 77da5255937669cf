"""Parquet and Arrow files. The libraries are imported on use, as they are slow to import."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from typing import IO, Any

from cockpit.data.readers.file import File, RawRow, ReadOptions


def read_parquet(file: File, options: ReadOptions) -> Iterator[RawRow]:
    import pyarrow.parquet

    with file.open("rb") as opened:
        yield from _rows(file, pyarrow.parquet.ParquetFile(opened).iter_batches(batch_size=64))


def read_arrow(file: File, options: ReadOptions) -> Iterator[RawRow]:
    import pyarrow.ipc

    with file.open("rb") as opened:
        if is_arrow_stream(opened):
            yield from _rows(file, pyarrow.ipc.open_stream(opened))
        else:
            reader = pyarrow.ipc.open_file(opened)
            yield from _rows(file, map(reader.get_batch, range(reader.num_record_batches)))


def is_arrow_stream(opened: IO[bytes]) -> bool:
    """Return whether the file is a stream, as datasets writes. pandas and Polars write the file format."""
    is_stream = opened.read(6) != b"ARROW1"
    opened.seek(0)
    return is_stream


def _rows(file: File, batches: Iterable[Any]) -> Iterator[RawRow]:
    slices = (batch.slice(start, 64) for batch in batches for start in range(0, len(batch), 64))
    for number, row in enumerate((row for some in slices for row in some.to_pylist()), 1):
        yield RawRow(f"{file}, row {number}", {name: _as_json(cell) for name, cell in row.items()})


def _as_json(value: Any) -> Any:
    """Return a cell as JSON, without the nulls by which Arrow gives every object the keys of all others."""
    if isinstance(value, dict):
        if isinstance(value.get("bytes"), bytes):
            return "data:image;base64," + b64encode(value["bytes"]).decode()
        return {key: _as_json(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list | tuple):
        return [_as_json(inner) for inner in value]
    if isinstance(value, bytes):
        try:
            return value.decode()  # Some writers store text as binary.
        except UnicodeDecodeError:
            return "data:;base64," + b64encode(value).decode()
    return value if value is None or isinstance(value, str | int | float) else str(value)
