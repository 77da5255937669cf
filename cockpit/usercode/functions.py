"""The user's own Python, named as FILE.py:FUNCTION."""

import ast
import inspect
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cockpit.errors import InputError, suggest
from cockpit.files import numbered_lines
from cockpit.text import one_line, without_secrets
from cockpit.usercode.imports import import_file, with_plain_names


@dataclass(frozen=True)
class Pickled:
    """An object of the user's on its way between workers. Opening it imports their code, so no owner does."""

    data: bytes


def check_defined(file: Path, name: str) -> None:
    """Look for `name` in the file without running it."""
    try:
        tree = ast.parse("".join(line for _, line in numbered_lines(file)))
    except SyntaxError as error:
        raise InputError(f"{file}, line {error.lineno}: {error.msg}.") from error
    definitions = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    defined = [node.name for node in ast.walk(tree) if isinstance(node, definitions)]
    assigned = [n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    imported = [node.asname or node.name for node in ast.walk(tree) if isinstance(node, ast.alias)]
    if not {name, "*"} & {*defined, *assigned, *imported}:
        raise InputError(f"{file} does not define {name}.", suggest(name, defined))


def load_function(file: Path, name: str) -> Any:
    check_defined(file, name)
    try:
        return getattr(import_file(file), name)
    except (Exception, SystemExit) as error:
        raise InputError(f"Loading {file} raised {describe(error, file)}.", "Fix the file.") from error


def accepted(function: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that the function names, or all of them if it takes any keyword."""
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return arguments
    return {name: value for name, value in arguments.items() if name in parameters}


def describe(error: BaseException, file: Path | None) -> str:
    """Describe an exception, with the last line of the user's file that it passed through."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) == file]
    place = f" at {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
    message = one_line(without_secrets(with_plain_names(str(error))))
    return f"{type(error).__name__}{place}: {message}".rstrip(":. ")
