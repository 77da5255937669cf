"""The data files that a local source names: a file, a folder, a glob or a zip archive."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath

import fsspec

from cockpit.data.readers.arrow import read_arrow, read_parquet
from cockpit.data.readers.delimited import read_table
from cockpit.data.readers.file import File, ReadOptions, suffix_of
from cockpit.data.readers.json_rows import read_json, read_json_lines
from cockpit.data.readers.text import Reader, read_document, read_text, structured_reader
from cockpit.data.readers.workbook import read_workbook
from cockpit.errors import InputError
from cockpit.files import read_json as read_json_file

READERS: dict[str, Reader] = {
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".json": read_json,
    ".csv": read_table,
    ".tsv": read_table,
    ".xlsx": read_workbook,
    ".xlsm": read_workbook,
    ".parquet": read_parquet,
    ".arrow": read_arrow,
    ".feather": read_arrow,
    ".txt": read_text,
    ".md": read_document,
}
_PLAIN_TEXT = (".txt", ".md")
_BOOKKEEPING = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|copying|notice|requirements)\b|(config|meta|manifest)\.json$|~\$", re.IGNORECASE
)


def local_paths(source: str) -> dict[PurePath, Path]:
    """Return every file by its name within the source. A file that is named outright has an empty name."""
    path = Path(source)
    if path.is_dir():
        root, paths = path, _walk(path)
    elif path.exists():
        return {PurePath(): path}
    elif glob.has_magic(source):
        root = root_of(source)
        names = glob.iglob(str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
        paths = map(root.joinpath, names)
    else:
        raise InputError(f"There is no file {source}.")
    return {path.relative_to(root): path for path in sorted(paths) if path.is_file()}


def root_of(source: str) -> Path:
    """Return the folder above a file or a folder, or the one that a glob starts from."""
    return next((above for above in Path(source).parents if above.is_dir()), Path(source))


def is_read(path: Path) -> bool:
    """Return whether reading a source that holds this file may open it."""
    return suffix_of(path.name) in READERS or path.suffix.lower() == ".zip" or path.name == "README.md"


def data_files(source: str, options: ReadOptions) -> dict[PurePath, File]:
    """Return the files that hold rows, by their names within the source. Report the others as unused."""
    found = dict(_files(source))
    if list(found) == [PurePath()] and (file := found[PurePath()]).suffix in READERS:
        return {PurePath(): file}
    found = {name: file for name, file in found.items() if name.name not in _BOOKKEEPING}
    readable = {
        name: file
        for name, file in found.items()
        if file.suffix in READERS and not _NOT_DATA.match(name.name) and not _is_stale_arrow(file)
    }
    # Beside other data, plain text is likely to be a note.
    structured = {
        name: file
        for name, file in readable.items()
        if file.suffix not in _PLAIN_TEXT or (file.suffix == ".txt" and structured_reader(file, options))
    }
    # A few documents of a folder may happen to look like tables.
    if all(file.suffix in _PLAIN_TEXT for file in readable.values()) and 2 * len(structured) < len(readable):
        structured = {}
    documents = {name: _as_document(file, options) for name, file in readable.items()}
    if not (used := structured or documents):
        remedy = "Save it as .xlsx." if source.endswith((".xls", ".ods")) else f"Use {', '.join(READERS)}."
        raise InputError(f"{source} is no data that can be read.", remedy)
    unused = [name for name in found if name not in used]
    suffixes = Counter(name.suffix for name in unused)
    for name in unused:
        count = suffixes[name.suffix]
        options.leave_unused(f"{count:,} {name.suffix} files as rows" if count > 3 else f"the file {name}")
    return used


def _as_document(file: File, options: ReadOptions) -> File:
    """Mark the file if it is one document. One such as train.txt is a whole split, with a row a line."""
    name = Path(file.label).name.lower()
    is_split = re.fullmatch(r"(.*\.)?(train|valid|validation|val|dev|test)\.txt", name)
    return replace(file, is_document=file.suffix == ".md" or (options.reads_documents and not is_split))


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        # A link back to a folder above would never end.
        above = Path(parent).resolve()
        folders[:] = [
            f for f in folders if not (_is_hidden(f) or above.is_relative_to((above / f).resolve()))
        ]
        yield from (Path(parent, name) for name in names if not _is_hidden(name))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__")


def _files(source: str) -> Iterator[tuple[PurePath, File]]:
    disk = fsspec.filesystem("file")
    for name, path in local_paths(source).items():
        if path.suffix.lower() != ".zip":
            yield name, File(str(path), disk, path.as_posix, path.parent)
            continue
        archive = fsspec.filesystem("zip", fo=str(path))
        for member in archive.find(""):
            if not any(map(_is_hidden, PurePath(member).parts)):
                yield name / member, File(f"{path}/{member}", archive, partial(str, member))


def _is_stale_arrow(file: File) -> bool:
    """Return whether a save_to_disk folder does not list the file, as after `map` or an earlier save."""
    state = read_json_file(file.folder / "state.json") if file.folder and file.suffix == ".arrow" else None
    listed = [own["filename"] for own in (state or {}).get("_data_files", [])]
    return bool(listed) and Path(file.label).name not in listed
