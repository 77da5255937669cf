"""A data file, on the disk or on the Hub, compressed or not, and what every reader is given and gives."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from fsspec import AbstractFileSystem
from fsspec.utils import infer_compression

from cockpit.files import Encoding

DEFAULT_ENCODING = Encoding(
    remedy='Save the file as UTF-8, or name its encoding in the source: encoding = "cp1252" or "utf-16".'
)


class RawRow(NamedTuple):
    place: str
    value: Any
    """The row; or a BadRow in its stead, so that reading can go on."""
    split: str = ""
    """The sheet or key that it is under, where a file has several."""


@dataclass(frozen=True)
class ReadOptions:
    known_columns: Collection[str]
    """In lower case. They tell a header from a title."""
    encoding: Encoding
    leave_unused: Callable[[str], None]


def suffix_of(path: str) -> str:
    """In lower case, and without that of a compression."""
    name = PurePosixPath(path.lower())
    return PurePosixPath(name.stem).suffix if infer_compression(name.name) else name.suffix


@dataclass(frozen=True)
class File:
    label: str
    system: AbstractFileSystem
    locate: Callable[[], str]
    """May download the file, so it is called only when the file's turn has come."""
    folder: Path | None = None
    """Where its images are, if it is local."""

    def __str__(self) -> str:
        return self.label

    @property
    def suffix(self) -> str:
        return suffix_of(self.label)

    def open(self, mode: str = "r", **options: Any) -> IO[Any]:
        return self.system.open(self.locate(), mode, compression=infer_compression(self.label), **options)
