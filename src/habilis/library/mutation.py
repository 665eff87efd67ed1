"""Mutation testing: score a tool's tests by how many small changes to its code they catch.

Mutants are made from the syntax tree alone. They run only in the sandbox.
"""

import ast
import asyncio
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from itertools import takewhile
from typing import Any, NamedTuple

from msgspec.structs import replace

from habilis.errors import HabilisError
from habilis.library.records import Strength, Survivor
from habilis.library.store import ToolStore
from habilis.library.tool_file import parse
from habilis.library.version import Version
from habilis.sandbox import Sandbox
from habilis.text import Text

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

MAX_MUTANTS = 60
IDLE_SECONDS = 1.0


class Mutant(NamedTuple):
    """A copy of a tool's code with one small change."""

    line: int
    change: str
    source: str


class _Site(NamedTuple):
    """A place to mutate: setting `field` of `node` to `value` makes a mutant."""

    node: Any
    field: str
    value: Any


def mutants(source: str, limit: int | None = None) -> list[Mutant]:
    """List the mutants in the order of the code.

    Past `limit`, give an even sample that is the same every time.
    """
    tree = parse(source, Text("The tool"))
    sites = [site for node in _testable(tree) for site in _sites(node)]
    if limit is not None and len(sites) > limit:
        sites = [sites[at * len(sites) // limit] for at in range(limit)]
    return [_mutant(tree, site) for site in sites]


def _mutant(tree: ast.Module, site: _Site) -> Mutant:
    node, field, value = site
    before = ast.unparse(node)
    original = getattr(node, field)
    setattr(node, field, value)
    mutant = Mutant(node.lineno, _change(before, ast.unparse(node)), ast.unparse(tree))
    setattr(node, field, original)
    return mutant


def _testable(tree: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes that tests can observe.

    Tests do not see types, the wording of errors, `fetch` or a script's main block.
    """
    waiting = [tree]
    while waiting:
        match node := waiting.pop():
            case ast.Raise() | ast.FunctionDef(name="fetch") | ast.AsyncFunctionDef(name="fetch"):
                continue
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
                continue
        yield node
        types = [getattr(node, field, None) for field in _TYPE_FIELDS]
        waiting += reversed([child for child in ast.iter_child_nodes(node) if child not in types])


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
    """Describe a change. Of a long expression, show only the part around the difference."""
    at = sum(1 for _ in takewhile(bool, map(str.__eq__, before, after)))
    start = max(at - _CONTEXT, 0)
    end = at + _CONTEXT
    lead = "…" if start else ""
    return " → ".join(
        lead + text[start:end] + ("…" if end < len(text) else "") for text in (before, after)
    )


class Scorer:
    """Scores stored versions. Each mutant's outcome is saved, so stopping loses nothing."""

    def __init__(self, store: ToolStore, sandbox: Sandbox) -> None:
        self._store, self._sandbox = store, sandbox
        self.in_background = True
        self._busy_until = 0.0
        self._task: asyncio.Task[None] | None = None
        self._attempted: set[tuple[str, int]] = set()

    async def score(self, version: Version, *, yielding: bool = False) -> Strength | None:
        """Return a version's score, finishing it if need be, or None if it has no tests."""
        if (saved := await self._store.strength(version)) is None:
            return None
        strength, pending = saved
        if not pending:
            return strength
        async with aclosing(_steps(self._sandbox, version, strength)) as steps:
            async for strength in steps:
                await self._store.put_strength(version, strength, pending=True)
                if yielding:
                    await self._idle()
        await self._store.put_strength(version, strength, pending=False)
        return strength

    async def catch_up(self, *, yielding: bool = False) -> None:
        """Score the active tools that lack a score. One that cannot run is left for later."""
        for name, number in await self._store.unscored():
            if (name, number) not in self._attempted:
                try:
                    await self.score(await self._store.version(name, number), yielding=yielding)
                except HabilisError:
                    self._attempted.add((name, number))

    async def when_idle(self) -> None:
        """Catch up whenever the library is left alone for a moment, as while a model writes.

        The task starts now and sleeps, so that the end of its event loop cancels it. One that a
        timer started could begin after that.
        """
        self._busy_until = time.monotonic() + IDLE_SECONDS
        if (
            self.in_background
            and not self._is_watching()
            and await self._store.unscored(only_one=True)
        ):
            self._task = self._task if self._is_watching() else asyncio.create_task(self._watch())

    async def stop(self) -> None:
        """Cancel the scoring that runs in the background of this event loop, if any does."""
        task = self._task
        if task and task.get_loop() is asyncio.get_running_loop() and task.cancel():
            await asyncio.wait([task])

    def _is_watching(self) -> bool:
        return not (self._task is None or self._task.done() or self._task.get_loop().is_closed())

    async def _watch(self) -> None:
        await self._idle()
        # The next thing that the user does will report it, unless the home is gone.
        with suppress(HabilisError, OSError):
            await self.catch_up(yielding=True)

    async def _idle(self) -> None:
        while (wait := self._busy_until - time.monotonic()) > 0:
            await asyncio.sleep(wait)


async def _steps(
    sandbox: Sandbox, version: Version, so_far: Strength
) -> AsyncGenerator[Strength, None]:
    """Yield the strength after each mutant that `so_far` has not tried."""
    program, tests = version.program, version.tests
    began = time.monotonic()
    if not (await sandbox.test(program, tests)).passed:
        return
    # A mutant that loops for ever is caught by the clock, which must leave a sound one room.
    seconds = min(sandbox.limits.test_seconds, 1 + 3 * (time.monotonic() - began))
    limits = replace(sandbox.limits, test_seconds=seconds)
    try:
        changed = await asyncio.to_thread(mutants, program.source, MAX_MUTANTS)
    except RecursionError:
        return
    for mutant in changed[so_far.tried :]:
        altered = replace(program, source=mutant.source)
        report = await sandbox.test(altered, tests, limits=limits, stop_early=True)
        survived = (Survivor(mutant.line, mutant.change),) if report.passed else ()
        so_far = Strength(so_far.tried + 1, so_far.survivors + survived)
        yield so_far
