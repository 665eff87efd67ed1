"""Keeping a plan that worked, as a routine."""

import re
import time
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from habilis.arguments import Schema
from habilis.entries import CallFinished, RunRequested
from habilis.errors import BudgetExceeded, ModelError, NotAdmitted, ToolError, UsageError
from habilis.gate import CallContext
from habilis.gate.retry import inner_calls
from habilis.library import Origin, Toolset, Verdict, Version
from habilis.library.file_access import paths_in
from habilis.library.records import Rechecks, Strengthened, describe_rechecks, strengthening_call
from habilis.library.tool_file import check_name, check_new_name
from habilis.library.version import Routine
from habilis.plans.plan import HELPERS
from habilis.plans.replay import MAX_BYTES, Recording, Replay, ToolResultReplay
from habilis.plans.script import Script
from habilis.plans.values import MOMENT, ClockAndSeed
from habilis.store import Journal
from habilis.text import Text
from habilis.transcript import ToolSpec
from habilis.values import clip

MAX_LITERALS_SHOWN = 40
_UNAVAILABLE = {
    "ask_model": Text("ask_model needs a model, and a routine runs without one."),
    "result": Text("result() reads this conversation, and a routine runs outside it."),
}

_MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
_DATE = re.compile(
    "|".join(
        [
            r"(?<!\d)(19|20)\d\d(\d\d){0,2}(?!\d)|\d[/月]\d|\d\s?[年月]|\b\d\d?-\d\d\b",
            rf"\b({_MONTHS})\b|\b(jan|feb|mar|apr|jun|jul|aug|sep|oct|nov|dec)([. -]+\d|$)",
            r"(?<![a-z\d])(\d\d)?(Q[1-4]|[1-4]Q|H[12]|[12]H)(\d\d)?(?![a-z\d])",  # Q4, 1H26
            r"(?<![a-z])([FC]Y[ '-]?|W|week )\d\d?(?!\d)",  # FY26, W52
            r"\b[RHS]\d\d?[./-]\d|\b\d\d?\.\d\d?\.\d\d\b",  # R8.12.1, 31.12.26
            r"(令和|平成|昭和)\s?[\d元]|四半期|[上下]半?期|第\d+[期週]",
        ]
    ),
    re.IGNORECASE,
)
# A year, or a year and month, or a whole date, as one number. A round one is seldom a year.
_DATE_AS_NUMBER = re.compile(r"(19|20)(?!00$)\d\d((0[1-9]|1[0-2])([0-3]\d)?)?")
_DATE_NAME = re.compile(
    r"(?<![a-z])(dates?|day|today|week|month|quarter|year|period|fy|yr|ym|y{2,4}(mm)?|mm)(?![a-z])"
    r"|年度|年月|日付|期間|^(対象)?[年月日]$"
)
_QUANTITY_NAME = re.compile(
    r"(?<![a-z])(amount|price|total|limit|threshold|count|size|fee|cost|yen|dollars)(?![a-z])|額"
)
_FILE = re.compile(r"(~|\.\.?)?/\S.*|[^\s@:]+\.(csv|tsv|xls[xm]|json|txt|md|pdf|png|jpe?g|zip)")
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", dict: "object"}


class Kept(NamedTuple):
    """A routine that was just stored.

    `literals` remain in the code. Each has "date" or "file" if it seems to be one. `callers` are
    the routines that call this one, each with what keeps it as it was. `to_strengthen` are the
    tools in it whose blind tests have yet to be strengthened.
    """

    version: Version
    literals: dict[Any, str | None]
    callers: Rechecks
    to_strengthen: list[str]
    strengthened: tuple[Strengthened, ...] = ()

    def __str__(self) -> str:
        routine = self.version.routine
        assert routine
        lines = [f"Kept {self.version.line.partition('  # ')[0]} as version {self.version.number}."]
        if routine.pins:
            lines.append(
                f"Pinned: {', '.join(f'{n} version {v}' for n, v in routine.pins.items())}"
            )
        lines += [
            f"Fixed in the code, though it looks like a {kind}: {_short(value)}"
            for value, kind in self.literals.items()
            if kind
        ]
        if others := [_short(value) for value, kind in self.literals.items() if not kind]:
            more = ", …" if len(others) > MAX_LITERALS_SHOWN else ""
            lines.append(f"Literals that remain: {', '.join(others[:MAX_LITERALS_SHOWN])}{more}")
        if routine.recording is None:
            lines.append(
                f"It passed its test, but a recording over {MAX_BYTES:,} bytes is not kept."
            )
        return "\n".join([*lines, *describe_rechecks(self.callers)])


class RoutineSaver:
    """Tests a plan and stores it as a routine, or raises NotAdmitted with the reason.

    `own_tools` are the agent's, which hide library tools of the same name.
    """

    def __init__(
        self, toolset: Toolset, name: str, script: Script, own_tools: Collection[str] = ()
    ) -> None:
        self._toolset, self._name, self._script, self._own = toolset, name, script, own_tools

    async def check(self, *, imported: bool = False) -> Version | None:
        """Check what can be told before the plan runs, and return the routine it would replace."""
        name = self._name
        check_name(name)
        current = await self._toolset.store.find(name)
        if name in HELPERS or name in self._own or (current and not current.routine):
            raise NotAdmitted(Text("{name} is the name of a tool. Choose another.", name=name))
        if current is None and not imported:
            check_new_name(name)
        await self._pins()
        return current

    async def keep(
        self,
        journal: Journal,
        call_id: str,
        outcome: Any,
        author: Literal["forge", "person"],
        replaces: Version | None,
        description: str = "",
        replay: type[Replay] = Replay,
    ) -> Kept:
        """Test the code against what the call `call_id` did, and store it."""
        calls = [
            replace(call, id=number, artifacts=())
            for number, call in inner_calls(journal, call_id).items()
            if not _is_strengthening(call)
        ]
        routine = Routine(await self._pins() | self._versions_used(calls))
        recording = Recording(ClockAndSeed(*journal.noted[call_id, MOMENT].value), calls, outcome)
        try:
            outcome = (await replay(self._toolset, routine, recording).run(self._script)).outcome
        except ToolError as error:
            raise NotAdmitted(
                Text("It does not repeat its recorded run. {error}", error=error)
            ) from None
        recording = replace(recording, outcome=outcome)
        paths = await self._paths(calls, routine.pins)
        parameters = self._script.parameters
        literals = {
            value: looks_like_date_or_path(value, paths, passed_as(value, calls))
            for value in self._script.literals()
        }
        required = required_of(parameters, paths, calls)
        request = clip(" ".join(_request_behind(journal, call_id).split()), 200)
        summary = description or self._script.summary or f"A routine first run for: {request}"
        if stale := [_short(value) for value, kind in literals.items() if kind]:
            summary = f"(Always uses {', '.join(stale[:3])}.) {summary}"
        version = Version(
            spec=ToolSpec(self._name, summary, schema_for(parameters, paths, required)),
            returns=type(outcome).__name__ if isinstance(outcome, str | list | dict) else "",
            source=self._script.code,
            requests=(request,),
            verdict=Verdict(1),
            origin=Origin(author, time.time(), journal.conversation),
            routine=replace(routine, recording=recording.stored()),
        )
        async with self._toolset.changing(self._name) as callers:
            stored = await self._store(version, replaces)
        return Kept(stored, literals, callers, await self._to_strengthen(routine))

    async def _to_strengthen(self, routine: Routine) -> list[str]:
        """Name the routine's tools whose blind tests have yet to be strengthened.

        Tests that a user wrote are added to only when they ask.
        """
        names = []
        for name, number in routine.pins.items():
            state = await self._toolset.store.state(name)
            if state and state.state == "active" and state.version == number:
                verdict = (await self._toolset.store.version(name, number)).verdict
                if verdict.blind and not verdict.strengthened:
                    names.append(name)
        return names

    async def _store(self, version: Version, old: Version | None) -> Version:
        if old and old == replace(version, number=old.number, origin=old.origin):
            return old  # It was stored just before a crash.
        return await self._toolset.save(version, old)

    async def _pins(self) -> dict[str, int]:
        """Return the current version of each tool that the code names.

        From the code, so that a branch which this run did not take has its tools too.
        """
        named = self._script.free_names()
        if barred := sorted(named & _UNAVAILABLE.keys()):
            raise NotAdmitted(_UNAVAILABLE[barred[0]])
        if self._name in named:
            raise NotAdmitted(
                Text("{name} would call itself. Choose another name.", name=self._name)
            )
        pins = {}
        for name in sorted((named | self._script.quoted_tools()) - {*HELPERS, self._name}):
            if name not in self._own and (tool := await self._toolset.store.find(name)):
                pins[name] = tool.number
            elif name in named:
                raise _not_in_library(name)
        return pins

    def _versions_used(self, calls: list[CallFinished]) -> dict[str, int]:
        for call in calls:
            if call.version is None and call.error is None:
                raise _not_in_library(call.name)
        return {call.name: call.version for call in calls if call.version}

    async def _paths(self, calls: list[CallFinished], pins: Mapping[str, int]) -> set[str]:
        specs = {name: (await self._toolset.store.version(name, pins[name])).spec for name in pins}
        return {path for c in calls for path in paths_in(c.arguments, specs[c.name].parameters)}


async def keep_from(
    toolset: Toolset,
    journal: Journal,
    name: str,
    *,
    call_id: str | None = None,
    parameters: Mapping[str, str] | None = None,
    description: str = "",
    may_replace: bool = False,
) -> Kept:
    """Keep a conversation's last plan that worked, or the one with that id."""
    worked = {c.id: c for c in journal.finished.values() if c.name == "run_plan" and not c.error}
    if not worked:
        raise UsageError(
            Text("No plan worked in that conversation. Ask for the job to be done as one.")
        )
    if (plan := worked.get(call_id or list(worked)[-1])) is None:
        raise UsageError(
            Text(
                "{call_id} is not a plan that worked. These are: {worked}.",
                call_id=call_id,
                worked=", ".join(worked),
            )
        )
    saver = RoutineSaver(
        toolset, name, Script(plan.arguments["code"]).with_parameters(parameters or {})
    )
    if (current := await saver.check()) and not may_replace:
        raise NotAdmitted(
            Text("There is a routine named {name}. Add --replace to take its place.", name=name)
        )
    if plan.arguments.get("keep_as"):
        outcome = plan.result["result"]
        replay = Replay
    else:
        outcome, replay = plan.result, ToolResultReplay
    return await saver.keep(journal, plan.id, outcome, "person", current, description, replay)


async def strengthen_tools(kept: Kept, context: CallContext) -> list[str]:
    """Strengthen the tests of a new routine's tools, and return what to tell the user.

    The routine is already kept, so a model's failure here does not fail the run.
    """
    lines = []
    for name in kept.to_strengthen:
        try:
            lines += Strengthened.of(await context.call(*strengthening_call(name))).lines()
        except (ModelError, BudgetExceeded, ToolError) as error:
            return [*lines, *Strengthened(name, error=str(error)).lines()]
    return lines


def _is_strengthening(call: CallFinished) -> bool:
    """Whether keeping the plan made this call, after the plan itself had ended."""
    name = call.arguments.get("name") if isinstance(call.arguments, dict) else None
    return (call.name, call.arguments) == strengthening_call(str(name))


def _request_behind(journal: Journal, call_id: str) -> str:
    request = ""
    for entry in journal.entries:
        if isinstance(entry, RunRequested):
            request = entry.text
        elif isinstance(entry, CallFinished) and entry.id == call_id:
            break
    return request


def _not_in_library(name: str) -> NotAdmitted:
    return NotAdmitted(
        Text("{name} is not a library tool, and a routine can call only those.", name=name)
    )


def _short(value: Any) -> str:
    return clip(repr(value), 120)


def looks_like_date_or_path(
    value: Any, paths: Collection[str], names: Collection[str] = ()
) -> str | None:
    """Say which of "file" and "date" the value seems to hold, if either.

    Tools were given `paths`. `names` are those of the variable and the parameters that held it.
    """
    if isinstance(value, list | dict):
        members = value if isinstance(value, list) else [*value, *value.values()]
        return next(
            filter(None, (looks_like_date_or_path(member, paths, names) for member in members)),
            None,
        )
    text = str(value)
    in_a_path = isinstance(value, str) and len(text) > 2 and any(text in path for path in paths)
    if in_a_path or _FILE.fullmatch(text[:1000]):
        return "file"
    return "date" if not isinstance(value, bool | float) and _is_date(text, names) else None


def passed_as(value: Any, calls: Iterable[CallFinished]) -> set[str]:
    """Name the parameters under which these calls were given the value."""
    return {
        name
        for call in calls
        if isinstance(call.arguments, dict)
        for name, argument in call.arguments.items()
        if type(argument) is type(value) and argument == value
    }


def required_of(
    parameters: dict[str, Any], paths: Collection[str], calls: Collection[CallFinished] = ()
) -> list[str]:
    """Name the parameters whose recorded value is a date or a file, and so is no fit default."""
    return [
        name
        for name, value in parameters.items()
        if looks_like_date_or_path(value, paths, {name, *passed_as(value, calls)})
    ]


def schema_for(parameters: dict[str, Any], paths: Collection[str], required: list[str]) -> Schema:
    """Return the routine's schema, in which the recorded values are the defaults."""
    properties = {
        name: _described(value, paths) | ({} if name in required else {"default": value})
        for name, value in parameters.items()
    }
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def _is_date(text: str, names: Collection[str]) -> bool:
    if any(_DATE_NAME.search(name.lower()) for name in names):
        return True
    text = unicodedata.normalize("NFKC", text)
    if not text.lstrip("-").isdigit():
        return _DATE.search(text) is not None
    is_quantity = any(_QUANTITY_NAME.search(name.lower()) for name in names)
    return not is_quantity and _DATE_AS_NUMBER.fullmatch(text) is not None


def _described(value: Any, paths: Collection[str]) -> Schema:
    if isinstance(value, list):
        kinds = [_described(item, paths) for item in value]
        alike = kinds and all(kind == kinds[0] for kind in kinds)
        return {"type": "array"} | ({"items": kinds[0]} if alike else {})
    if value and isinstance(value, str) and any(PurePath(p).is_relative_to(value) for p in paths):
        return {"type": "string", "format": "path"}
    return {"type": _TYPES[type(value)]} if value is not None else {}
