"""The source avoids the tricks that have to be read twice, and that ruff has no rule for."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import pytest

SOURCE = Path(__file__).parent.parent / "cockpit"
NODES = [
    (f"{file.relative_to(SOURCE)}:{node.lineno}", node)
    for file in sorted(SOURCE.rglob("*.py"))
    for node in ast.walk(ast.parse(file.read_text()))
    if hasattr(node, "lineno")
]


def is_truth_value(node):
    if isinstance(node, ast.Call):
        node = node.func
        if getattr(node, "id", "") in ("bool", "any", "all", "isinstance"):
            return True
    name = getattr(node, "id", "") or getattr(node, "attr", "")
    is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
    is_named_so = re.match(r"_?(is|has|are|can|may|uses|needs|with|starts|ends)(_|with)", name)
    return isinstance(node, ast.Compare | ast.BoolOp) or is_negation or bool(is_named_so)


def multiplies_by_a_truth_value(node):
    is_product = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
    if not is_product or (isinstance(node.right, ast.BoolOp) and isinstance(node.right.op, ast.Or)):
        return False
    is_sequence = isinstance(node.left, ast.List | ast.Tuple | ast.JoinedStr) or isinstance(
        getattr(node.left, "value", None), str
    )
    return is_truth_value(node.right) and (is_sequence or not isinstance(node.right, ast.Name))


def uses_a_conditional_as_a_statement(node):
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.IfExp)


def loops_instead_of_asking(node):
    """As in `for x in things if wanted else ()`."""
    if not (isinstance(node, ast.For) and isinstance(node.iter, ast.IfExp)):
        return False
    return any(getattr(side, "elts", None) == [] for side in (node.iter.body, node.iter.orelse))


def sets_several_attributes_at_once(node):
    if not (isinstance(node, ast.Assign) and isinstance(node.value, ast.Tuple)):
        return False
    return sum(isinstance(target, ast.Attribute) for target in getattr(node.targets[0], "elts", ())) > 1


@pytest.mark.parametrize(
    ("trick", "example"),
    [
        (multiplies_by_a_truth_value, "'text' * is_shown"),
        (uses_a_conditional_as_a_statement, "a() if x else b()"),
        (loops_instead_of_asking, "for x in things if wanted else (): pass"),
        (sets_several_attributes_at_once, "self.a, self.b = 1, 2"),
    ],
)
def test_no_trick_is_used(trick, example):
    assert any(map(trick, ast.walk(ast.parse(example))))
    assert [place for place, node in NODES if trick(node)] == []


def test_no_two_classes_share_a_name():
    places = defaultdict(list)
    for place, node in NODES:
        if isinstance(node, ast.ClassDef):
            places[node.name].append(place)
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
