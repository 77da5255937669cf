"""A data file, on the disk or on the Hub, compressed or not, and what every reader is given and gives."""

import re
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
# The words by which the datasets library knows splits.
_SPLIT_WORDS = {
    "test": {"test", "testing", "eval", "evaluation"},
    "validation": {"validation", "valid", "val", "dev", "holdout", "heldout"},
    "train": {"train", "training"},
}


class RawRow(NamedTuple):
    place: str
    value: Any
    """The row, or a BadRow in its stead so that reading can go on."""
    split: str = ""
    """The sheet or key that the row is under, where a file has several."""
    number: int = 0
    """The first line of a table's row, or its number in the sheet."""


@dataclass(frozen=True)
class ReadOptions:
    known_columns: Collection[str]
    """The known names in lower case, which tell a header from a title."""
    mapped_columns: Collection[str]
    """Those of the known columns that the job names."""
    encoding: Encoding
    leave_unused: Callable[[str], None]
    has_header: bool = True
    quotes: bool | str | None = None
    """Whether quotation marks enclose a table's cells, or which mark does. By default the file shows it."""
    reads_documents: bool = False
    """Whether each text file of a folder is one row. Otherwise each of its lines is."""
    keeps_values: bool = False
    """Whether the rows are to be written again, and so keep unrounded numbers and unnamed columns."""


def split_role(name: str) -> str:
    """Return train, validation or test where a name has a word for that split, and otherwise nothing."""
    words = {
        re.sub("(set|data|split)$", "", word.lower()) for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)
    }
    return next((role for role, known in _SPLIT_WORDS.items() if words & known), "")


def suffix_of(path: str) -> str:
    """Return a path's suffix in lower case, and without that of a compression."""
    name = PurePosixPath(path.lower())
    return PurePosixPath(name.stem).suffix if infer_compression(name.name) else name.suffix


@dataclass(frozen=True)
class File:
    label: str
    system: AbstractFileSystem
    locate: Callable[[], str]
    """A function that returns the path. It may download the file, so it is called only when that is read."""
    folder: Path | None = None
    """The folder that holds the file's images, if the file is local."""
    is_document: bool = False
    """Whether all its text is one row."""

    def __str__(self) -> str:
        return self.label

    @property
    def suffix(self) -> str:
        return suffix_of(self.label)

    def open(self, mode: str = "r", **options: Any) -> IO[Any]:
        return self.system.open(self.locate(), mode, compression=infer_compression(self.label), **options)
