"""Imports for the user's code: each folder gets its own neighbours, and libraries get none of them.

A folder is a package under this module, named by its path in hex. So any process can import such a module by
its name alone, which is how a pickled function reaches a spawned worker.
"""

import builtins
import importlib
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from cockpit.runs.digests import digest

__path__: list[str] = []
_PRIVATE_NAME = re.compile(rf"{re.escape(__name__)}\.([0-9a-f]+)\.?")
_BY_FILE_NAME = "file-"
_FROZEN_VARIABLE = "COCKPIT_FROZEN_CODE"

seen_files: set[str] = set()
"""The file of every module that the user's code has imported so far, libraries included."""
seen_folders: set[str] = set()
"""The folders that the user's code has added to `sys.path` in its own processes."""
_shared: set[str] = set()
"""The modules that are in `sys.modules` under their plain names too."""


def import_file(file: Path) -> ModuleType:
    file = file.absolute()
    package, spec = _package_of(str(file.parent)), PathFinder.find_spec(file.stem, [str(file.parent)])
    has_own_name = "." not in file.stem and spec and spec.origin == str(file)
    name = f"{package}.{file.stem if has_own_name else _BY_FILE_NAME + os.fsencode(file.name).hex()}"
    if name not in sys.modules:
        importlib.import_module(package)
        # The lock of import_module would hang a Pool that the file uses as it loads.
        module = sys.modules[name] = importlib.util.module_from_spec(_spec(name, str(file)))
        try:
            _Loader(name, str(file)).exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def with_plain_names(text: str) -> str:
    return _PRIVATE_NAME.sub("", text)


@contextmanager
def frozen(files: Iterable[str], folder: Path) -> Iterator[None]:
    """Make these files load as they are now for a while, even in a late import or a spawned worker."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for file in files:
        shutil.copyfile(file, folder / f"{digest(file):x}")
    os.environ[_FROZEN_VARIABLE] = str(folder)
    try:
        yield
    finally:
        del os.environ[_FROZEN_VARIABLE]
        shutil.rmtree(folder, ignore_errors=True)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not _PRIVATE_NAME.match(name):
            return None
        folder, plain = _folder_of(name), with_plain_names(name)
        if not plain:
            if folder not in sys.path:
                sys.path.append(folder)  # Pickles need it there. It goes last to hide no library.
            package = ModuleSpec(name, None, is_package=True)
            package.submodule_search_locations = [folder]
            return package
        if plain.startswith(_BY_FILE_NAME):
            return _spec(name, f"{folder}/{os.fsdecode(bytes.fromhex(plain.removeprefix(_BY_FILE_NAME)))}")
        spec = PathFinder.find_spec(name, path)
        return _spec(name, spec.loader.path) if spec and isinstance(spec.loader, SourceFileLoader) else spec


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Compile the source. Cached bytecode would miss an edit of the same size within a second."""
        copy = Path(os.environ.get(_FROZEN_VARIABLE, os.devnull), f"{digest(self.path):x}")
        return self.source_to_code(self.get_data(str(copy) if copy.exists() else self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        folder, plain = _folder_of(self.name), with_plain_names(self.name)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": partial(_import, folder, self.path)}
        seen_files.add(self.path)
        # Where its plain name leads to the same file, whoever asks by that name shares this module.
        is_shared = plain not in sys.modules and _plain_origin(plain) == self.path
        if is_shared:
            sys.modules[plain] = module
            _shared.add(self.name)
        try:
            super().exec_module(module)
        except BaseException:
            if is_shared:
                del sys.modules[plain]
            raise


def _import(
    folder: str,
    importer: str,
    name: str,
    globals: Any = None,
    locals: Any = None,
    fromlist: Any = (),
    level: int = 0,
) -> ModuleType:
    """Act as the `__import__` of the file `importer`."""
    top = name.partition(".")[0]
    if (private := f"{_package_of(folder)}.{name}") in _shared and name not in sys.modules:
        _shared.remove(private)  # The user's code has removed the module, so as to load it anew.
        sys.modules.pop(private, None)
    if not level and _is_neighbour(top, folder, importer):
        return builtins.__import__(name, {"__package__": _package_of(folder)}, None, fromlist, 1)
    module = builtins.__import__(name, globals, locals, fromlist, level)
    if not level and (file := vars(sys.modules.get(name, builtins)).get("__file__")):
        seen_files.add(file)
    return _importlib_for(folder, importer) if module is importlib else module


def _importlib_for(folder: str, importer: str) -> ModuleType:
    """Return an importlib for the user's code, since the real `import_module` goes round `__import__`."""

    def import_module(name: str, package: str | None = None) -> ModuleType:
        whole = with_plain_names(importlib.util.resolve_name(name, package))
        return _import(folder, importer, whole, fromlist=["__name__"])

    own = ModuleType("importlib")
    vars(own).update(__getattr__=partial(getattr, importlib), import_module=import_module)
    return own


def _is_neighbour(name: str, folder: str, importer: str) -> bool:
    """Return whether a script in `folder` would get `name` from there, and has not got it by that name."""
    if f"{_package_of(folder)}.{name}" in sys.modules and Path(importer).stem != name:
        return True
    spec = PathFinder.find_spec(name, [folder]) if name else None
    if spec is None or BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name):
        return False
    if spec.origin and spec.origin == _plain_origin(name):
        return name not in sys.modules
    if spec.origin is None:  # A folder with no __init__.py may only hold data.
        library = _library(name)
        return not library or (library.origin is None and any(Path(folder, name).glob("*.py")))
    return spec.origin != importer or not _library(name)  # A file may be named after what it imports.


def _library(name: str) -> ModuleSpec | None:
    path = [entry for entry in sys.path if _package_of(entry) not in sys.modules]
    specs = (finder.find_spec(name, path if finder is PathFinder else None) for finder in sys.meta_path)
    return next(filter(None, specs), None)


def _plain_origin(name: str) -> str | None:
    """Return the file that `import name` leads to in a library."""
    parent = name.rpartition(".")[0]
    if parent and parent not in sys.modules and _plain_origin(parent):
        return None
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    return spec.origin if spec else None


def _package_of(folder: str) -> str:
    return f"{__name__}.{os.fsencode(folder).hex()}"


def _folder_of(name: str) -> str:
    return os.fsdecode(bytes.fromhex(name.removeprefix(f"{__name__}.").partition(".")[0]))


def _spec(name: str, file: str) -> ModuleSpec:
    spec = importlib.util.spec_from_file_location(name, file, loader=_Loader(name, file))
    assert spec
    return spec


sys.meta_path.insert(0, _Finder)
