"""Copies of a tool's code, each with one small change. Nothing here runs any of it."""

import ast
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from habilis.library.source import parse

_OPERATORS: dict[type[ast.AST], type[ast.AST]] = {
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.And: ast.Or,
    ast.Or: ast.And,
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.FloorDiv,
    ast.FloorDiv: ast.Mult,
    ast.Div: ast.Mult,
    ast.Mod: ast.FloorDiv,
    ast.Pow: ast.Mult,
}
_OPPOSITES = {"min": "max", "max": "min", "any": "all", "all": "any"}
_CONTEXT = 40
_LONGEST_CHAIN = 10
_TYPE_FIELDS = ("annotation", "returns")


class Mutant(NamedTuple):
    line: int
    change: str
    source: str


class _Site(NamedTuple):
    """Setting `field` of `node` to `value` makes a mutant."""

    node: Any
    field: str
    value: Any


def mutants(source: str, limit: int | None = None) -> list[Mutant]:
    """In the order of the code. Past `limit`, an even sample that is the same every time."""
    tree = parse(source, "The tool")
    sites = [site for node in _testable(tree) for site in _sites(node)]
    if limit is not None and len(sites) > limit:
        sites = [sites[at * len(sites) // limit] for at in range(limit)]
    return [_mutant(tree, site) for site in sites]


def _mutant(tree: ast.Module, site: _Site) -> Mutant:
    node, field, value = site
    before, original = ast.unparse(node), getattr(node, field)
    setattr(node, field, value)
    mutant = Mutant(node.lineno, _change(before, ast.unparse(node)), ast.unparse(tree))
    setattr(node, field, original)
    return mutant


def _testable(tree: ast.AST) -> Iterator[ast.AST]:
    """Tests do not see types, the wording of errors, `fetch` or a script's main block."""
    waiting = [tree]
    while waiting:
        match node := waiting.pop():
            case ast.Raise() | ast.FunctionDef(name="fetch") | ast.AsyncFunctionDef(name="fetch"):
                continue
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
                continue
        yield node
        types = [getattr(node, field, None) for field in _TYPE_FIELDS]
        waiting += reversed([each for each in ast.iter_child_nodes(node) if each not in types])


def _sites(node: ast.AST) -> Iterator[_Site]:
    match node:
        case ast.Compare(ops=operators):
            for at, operator in enumerate(operators[:_LONGEST_CHAIN]):
                other = _OPERATORS[type(operator)]()
                yield _Site(node, "ops", [*operators[:at], other, *operators[at + 1 :]])
        case ast.BinOp(op=op) | ast.BoolOp(op=op) | ast.AugAssign(op=op) if type(op) in _OPERATORS:
            yield _Site(node, "op", _OPERATORS[type(op)]())
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            yield _Site(node, "operand", ast.UnaryOp(ast.Not(), operand))
        case ast.UnaryOp(op=ast.USub()):
            yield _Site(node, "op", ast.UAdd())
        case ast.Constant(value=bool(truth)):
            yield _Site(node, "value", not truth)
        case ast.Constant(value=int(number) | float(number)):
            yield _Site(node, "value", number + 1)
        case ast.Call(func=ast.Name(id=name) as function) if name in _OPPOSITES:
            yield _Site(function, "id", _OPPOSITES[name])


def _change(before: str, after: str) -> str:
    """Of a long expression, only the part around the difference."""
    at = sum(1 for _ in takewhile(bool, map(str.__eq__, before, after)))
    start, end = max(at - _CONTEXT, 0), at + _CONTEXT
    return " → ".join(
        "…" * (start > 0) + text[start:end] + "…" * (end < len(text)) for text in (before, after)
    )
