"""The user's own files that some Python files import, found without running any."""

import ast
import site
import sysconfig
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.machinery import EXTENSION_SUFFIXES
from itertools import product
from pathlib import Path

_LIBRARY_FOLDERS: tuple[str | Path, ...] = (
    *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    Path(__file__).parent.parent,
)


def is_users(file: Path) -> bool:
    is_installed = "site-packages" in file.parts or "dist-packages" in file.parts
    return file.is_file() and not is_installed and not any(map(file.is_relative_to, _LIBRARY_FOLDERS))


@dataclass
class Reach:
    imported: set[Path] = field(default_factory=set)
    """These files are reached by import statements."""
    named: set[Path] = field(default_factory=set)
    """These files are named in strings, such as a script that is started, or that the code writes."""


def reach_of(files: Iterable[Path], folders: Sequence[Path]) -> Reach:
    """Return `files` and all that they import from `folders`, directly or not, also inside functions."""
    reach, waiting = Reach(), list(files)
    while waiting:
        if (file := waiting.pop()) not in reach.imported and file.is_file():
            reach.imported.add(file)
            for found, is_named in _imports_of(file, folders):
                if is_users(found):
                    waiting.append(found)
                    if is_named:
                        reach.named.add(found)
    return Reach(reach.imported - reach.named, reach.named)


def files_named(name: str, folder: Path) -> Iterator[Path]:
    """Yield the files that a script's path or a module's name may stand for. They need not exist."""
    if name.endswith(".py") and name.isprintable() and len(name) < 200:
        yield folder / name
    elif len(name) < 200 and all(map(str.isidentifier, name.split("."))):
        for part in name.split("."):
            yield from (folder / f"{part}{suffix}" for suffix in ("/__init__.py", ".py", *EXTENSION_SUFFIXES))
            folder /= part


def _imports_of(file: Path, folders: Sequence[Path]) -> Iterator[tuple[Path, bool]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.read_bytes() if file.suffix == ".py" else "")
    except (SyntaxError, ValueError, RecursionError):  # Loading the file will report that.
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                names, places = [alias.name for alias in aliases], folders
            case ast.ImportFrom(module=module, names=aliases, level=level):
                prefix = f"{module}." if module else ""
                names = [module or "__init__", *(prefix + alias.name for alias in aliases)]
                places = file.parents[level - 1 : level] if level else folders
            case ast.Call(
                func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                names, places = [name], folders
            case ast.Constant(value=str(name)) if name.endswith(".py"):
                names, places = [name], file.parents[:1]
            case _:
                continue
        is_named = isinstance(node, ast.Call | ast.Constant)
        for name, place in product(names, places):
            yield from ((found, is_named) for found in files_named(name, place))
