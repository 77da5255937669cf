"""Reading the user's files, and writing ours so that no reader sees half of one."""

import json
import os
import re
import shutil
import tomllib
import uuid
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

from cockpit.errors import InputError

MAX_LINE = 16_000_000
MAX_DEPTH = 64
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


class Openable(Protocol):
    @property
    def open(self) -> Callable[..., IO[Any]]: ...


class WrongEncoding(InputError):
    """A file is not text in the encoding that it was read in."""


class Encoding(NamedTuple):
    name: str = "UTF-8"
    remedy: str = "Save the file as UTF-8."
    """The advice for a file that is in another encoding."""


UTF_8 = Encoding()


def numbered_lines(file: Openable, encoding: Encoding = UTF_8) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(_read(file, encoding, lambda opened: opened.readline(MAX_LINE + 1)), 1):
        if len(line) > MAX_LINE:
            raise InputError(f"{file}, line {number}: longer than {MAX_LINE:,} characters.")
        yield number, line


def text_chunks(file: Openable, encoding: Encoding = UTF_8) -> Iterator[str]:
    return _read(file, encoding, lambda opened: opened.read(1_000_000))


def _read(file: Openable, encoding: Encoding, next_piece: Callable[[IO[str]], str]) -> Iterator[str]:
    line = 1
    try:
        with file.open("r", encoding=encoding.name, errors="surrogateescape") as opened:
            while piece := next_piece(opened):
                if ("\0" in piece or not piece.isascii()) and (bad := _NOT_TEXT.search(piece)):
                    line += piece.count("\n", 0, bad.start())
                    raise WrongEncoding(f"{file}, line {line}: not {encoding.name} text.", encoding.remedy)
                yield piece.removeprefix("\ufeff") if line == 1 else piece
                line += piece.count("\n")
    except UnicodeError as error:
        raise WrongEncoding(f"{file} is not {encoding.name} text.", encoding.remedy) from error
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror or error}.") from error


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)]
        if not containers:
            return False
        level = [inner for container in containers for inner in container]
    return True


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads("".join(line for _, line in numbered_lines(path)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error


def write_atomically(path: Path, text: str, mode: int = 0o666) -> None:
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.touch(mode)
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    write_atomically(path, json.dumps(value, indent=1) + "\n")


def read_json(path: Path) -> Any:
    """Return the file's value, or None where it has not been written."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None


def link_folder(source: Path, target: Path, without: Collection[str] = ()) -> None:
    """Replace `target` by the files of `source`, sharing their disk space where links are possible."""
    draft = target.with_name(f".{target.name}.new")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    for file in source.iterdir():
        if file.is_file() and file.name not in without:
            try:
                os.link(file.resolve(), draft / file.name)
            except OSError:
                shutil.copyfile(file, draft / file.name)
    shutil.rmtree(target, ignore_errors=True)
    draft.rename(target)
