"""Telling a class of tools, in the form of TRL's `environment_factory`, without running its file."""

import ast
from contextlib import suppress
from pathlib import Path

from cockpit.config.paths import split_function


def defines_class(reference: str) -> bool:
    return _class(reference) is not None


def tool_class_in(use: str) -> str | None:
    """Return what `env.use` names, as FILE.py:CLASS, if that class has tools in place of a `step`."""
    reference = use if split_function(use) else f"{Path(use, 'env.py')}:Environment"
    if not (Path(use).is_absolute() and (found := _class(reference))):
        return None
    methods = {node.name for node in found.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    is_ours = "step" in methods or not methods - {"__init__", "reset", "close"} or found.bases
    return reference if split_function(use) or "get_reward" in methods - {"step"} or not is_ours else None


def _class(reference: str) -> ast.ClassDef | None:
    """Return the class's definition, or None. Whoever loads a faulty file says what is wrong with it."""
    with suppress(OSError, SyntaxError, ValueError):
        if function := split_function(reference):
            nodes = ast.parse(function[0].read_bytes()).body
            return next((n for n in nodes if isinstance(n, ast.ClassDef) and n.name == function[1]), None)
    return None
