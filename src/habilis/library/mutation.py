"""Copies of a tool's code, each with one small change. Nothing here runs any of it."""

import ast
import asyncio
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from itertools import takewhile
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from habilis.entries import CallFinished, Record
from habilis.errors import HabilisError
from habilis.library.store import decode_version
from habilis.library.tool_file import parse
from habilis.library.version import Version
from habilis.sandbox import Limits, Program, Sandbox
from habilis.store import Database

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
_VERSION = "WHERE toolset = ? AND name = ? AND number = ?"
_UNSCORED = """SELECT name, number FROM strengths WHERE toolset = ? AND pending = 1 AND number = (
    SELECT version FROM tools
    WHERE tools.toolset = strengths.toolset AND tools.name = strengths.name AND state = 'active'
)"""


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


class Survivor(Record, frozen=True):
    line: int
    change: str


class Strength(Record, frozen=True):
    """With nothing `tried`, the code has nothing to mutate or does not pass its tests."""

    tried: int = 0
    survivors: tuple[Survivor, ...] = ()

    @property
    def share(self) -> float | None:
        return 1 - len(self.survivors) / self.tried if self.tried else None


class Strengthened(Record, frozen=True):
    """What came of asking the examiner for more tests. `version` is the current one afterwards.

    `caught` counts the mutants newly caught. `disagreements` are new tests that the tool fails,
    which are not stored: either may be wrong. `error` says why nothing could be done.
    """

    name: str
    version: int = 0
    caught: int = 0
    disagreements: tuple[str, ...] = ()
    error: str | None = None

    @classmethod
    def of(cls, call: CallFinished) -> "Strengthened":
        if call.error is not None:
            return cls(call.arguments["name"], error=call.error)
        return msgspec.convert(call.result, cls)

    def lines(self) -> list[str]:
        """What the person should be told, which may be nothing."""
        lines = [f"The examiner disagrees with {call}" for call in self.disagreements]
        if self.caught:
            more = f"its new tests catch {self.caught} more of its mutants"
            lines.insert(0, f"{self.name} is now version {self.version}: {more}.")
        if self.error:
            cause = " ".join(self.error.split())
            lines.append(f"The tests of {self.name} were not strengthened. {cause}")
        return lines


def strengthening_call(name: str) -> tuple[str, dict[str, Any]]:
    """The call that strengthens a tool's tests. It goes to the forge, which has the examiner."""
    return "fix_tool", {"name": name, "problem": "", "strengthen": True}


async def measure(
    sandbox: Sandbox, program: Program, tests: str, *, limit: int | None = MAX_MUTANTS
) -> Strength:
    """For code that need not be in a library. A `limit` of None tries every mutant."""
    steps = [each async for each in _steps(sandbox, program, tests, Limits(), Strength(), limit)]
    return steps[-1] if steps else Strength()


class Scorer:
    """Scores stored versions. Each mutant's outcome is saved, so stopping loses nothing."""

    def __init__(self, database: Database, toolset: str, sandbox: Sandbox, limits: Limits) -> None:
        self._database, self._toolset = database, toolset
        self._sandbox, self._limits = sandbox, limits
        self.in_background = True
        self._busy_until = 0.0
        self._task: asyncio.Task[None] | None = None
        self._attempted: set[tuple[str, int]] = set()

    async def score(self, version: Version, *, yielding: bool = False) -> Strength | None:
        """Finishes the score if need be. None for a version that has no tests."""
        key = self._toolset, version.name, version.number
        rows = await self._database.read(f"SELECT pending, body FROM strengths {_VERSION}", key)
        if not rows:
            return None
        strength = msgspec.json.decode(rows[0][1], type=Strength)
        if not rows[0][0]:
            return strength
        steps = _steps(
            self._sandbox, version.program, version.tests, self._limits, strength, MAX_MUTANTS
        )
        async with aclosing(steps):
            async for strength in steps:
                await self._save(key, strength, pending=True)
                if yielding:
                    await self._idle()
        await self._save(key, strength, pending=False)
        return strength

    async def catch_up(self, *, yielding: bool = False) -> None:
        """Score the active tools that lack a score. One that cannot run is left for later."""
        for name, number in await self._database.read(_UNSCORED, (self._toolset,)):
            key = self._toolset, name, number
            [(body,)] = await self._database.read(f"SELECT body FROM versions {_VERSION}", key)
            if (name, number) not in self._attempted:
                try:
                    await self.score(decode_version(body), yielding=yielding)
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
            and await self._database.read(f"{_UNSCORED} LIMIT 1", (self._toolset,))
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
        # The next thing that the person does will report it, unless the home is gone.
        with suppress(HabilisError, OSError):
            await self.catch_up(yielding=True)

    async def _idle(self) -> None:
        while (wait := self._busy_until - time.monotonic()) > 0:
            await asyncio.sleep(wait)

    async def _save(self, key: tuple[str, str, int], strength: Strength, *, pending: bool) -> None:
        await self._database.write(
            f"UPDATE strengths SET pending = ?, body = ? {_VERSION} AND pending = 1",
            (int(pending), msgspec.json.encode(strength).decode(), *key),
        )


async def _steps(
    sandbox: Sandbox,
    program: Program,
    tests: str,
    limits: Limits,
    so_far: Strength,
    most: int | None,
) -> AsyncGenerator[Strength, None]:
    """The strength after each mutant that `so_far` has not tried."""

    began = time.monotonic()
    if not (await sandbox.test(program, tests, limits=limits)).passed:
        return
    # A mutant that loops for ever is caught by the clock, which must leave a sound one room.
    patience = min(limits.test_seconds, 1 + 3 * (time.monotonic() - began))
    limits = replace(limits, test_seconds=patience)
    try:
        changed = await asyncio.to_thread(mutants, program.source, most)
    except RecursionError:
        return
    for mutant in changed[so_far.tried :]:
        altered = replace(program, source=mutant.source)
        report = await sandbox.test(altered, tests, limits=limits, stop_early=True)
        survivors = so_far.survivors + (Survivor(mutant.line, mutant.change),) * report.passed
        so_far = Strength(so_far.tried + 1, survivors)
        yield so_far
