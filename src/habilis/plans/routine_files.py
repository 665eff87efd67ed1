"""A routine as two files: its code in NAME.plan, and the rest in NAME.routine.json."""

import time
from collections.abc import Collection, Mapping
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from habilis.errors import NotAdmitted, UsageError
from habilis.library import Origin, Toolset, Verdict, Version
from habilis.library.version import Routine
from habilis.plans.replay import MAX_BYTES, Recording, Replay
from habilis.plans.saving import RoutineSaver, required_of, schema_for
from habilis.plans.script import Script
from habilis.text import Text
from habilis.transcript import ToolSpec
from habilis.values import leaves

CODE, DETAILS = ".plan", ".routine.json"


class Details(Struct):
    """What NAME.routine.json holds.

    `paths` are the parameters that name files. `tools` are those that the code calls.
    """

    description: str
    tools: list[str]
    paths: list[str] = []
    returns: str = ""
    requests: tuple[str, ...] = ()
    recording: Recording | None = None
    required: list[str] | None = None


def files_of(version: Version, exported: Mapping[str, int], private: bool) -> dict[str, str]:
    """Return a routine's two files by name.

    `exported` has the version of each tool that goes with it. Raises NotAdmitted.
    """
    assert version.routine
    for name, number in version.routine.pins.items():
        if exported.get(name) != number:
            raise NotAdmitted(
                Text(
                    "it calls {name} version {number}, which is not in the export",
                    name=name,
                    number=number,
                )
            )
    properties = version.spec.parameters["properties"]
    paths = [name for name, field in properties.items() if "path" in leaves(_kind(field))]
    summary = Script(version.source).summary or "A routine."
    details = Details(summary, sorted(version.routine.pins), paths, version.returns)
    details.required = version.spec.parameters["required"]
    if private:
        details.description, details.requests = version.spec.description, version.requests
        details.recording = msgspec.convert(version.routine.recording, Recording | None)
    text = msgspec.json.encode(details).decode()
    return {version.name + CODE: version.source, version.name + DETAILS: text}


def read(file: Path) -> tuple[Script, Details]:
    """Read a routine's two files. Raises UsageError or NotAdmitted."""
    try:
        details = msgspec.json.decode(_text(file.with_suffix(DETAILS)), type=Details)
        if details.recording:
            datetime.fromisoformat(details.recording.moment.now)
        return Script(_text(file)), details
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(
            Text("Cannot read the routine {file}: {error}", file=file, error=error)
        ) from error


async def admit(
    toolset: Toolset, name: str, script: Script, details: Details, brought: Collection[str]
) -> str:
    """Test and store an imported routine, and say how it did.

    It may call only what was `brought` with it: other tools hold the user's grants.
    """
    if missing := [tool for tool in details.tools if tool not in brought]:
        raise NotAdmitted(
            Text(
                "It calls {tool}, which was not imported. Import again after it.",
                tool=missing[0],
            )
        )
    if current := await RoutineSaver(toolset, name, script).check(imported=True):
        if current.source == script.code:
            return "already here"
        raise NotAdmitted(
            Text("Another {name} is here. Remove it, or use another toolset.", name=name)
        )
    pins = {tool: (await toolset.store.require(tool)).number for tool in details.tools}
    if recording := details.recording:
        await Replay(toolset, Routine(pins), recording).run(script)
    named = leaves([script.parameters.get(key) for key in details.paths])
    paths = [leaf for leaf in named if isinstance(leaf, str)]
    required = details.required
    if required is None or not set(required) <= script.parameters.keys():
        required = required_of(script.parameters, paths)
    version = Version(
        spec=ToolSpec(name, details.description, schema_for(script.parameters, paths, required)),
        returns=details.returns,
        source=script.code,
        requests=details.requests,
        verdict=Verdict(int(recording is not None)),
        origin=Origin("import", time.time()),
        routine=Routine(pins, recording and recording.stored()),
    )
    return str((await toolset.save(version)).verdict)


def callees_first(calls: Mapping[str, Collection[str]]) -> list[str]:
    """Order routines so that each comes after those that it calls.

    Those that call one another in a circle come last.
    """
    order: list[str] = []
    waiting = dict(calls)
    while ready := [name for name, called in waiting.items() if waiting.keys().isdisjoint(called)]:
        order += ready
        waiting = {name: called for name, called in waiting.items() if name not in ready}
    return [*order, *waiting]


def _kind(schema: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in schema.items() if key != "default"}


def _text(file: Path) -> str:
    if file.is_symlink() or not file.is_file() or file.stat().st_size > 2 * MAX_BYTES:
        raise ValueError(
            f"{file.name} must be a file, not a link, of up to {2 * MAX_BYTES:,} bytes"
        )
    return file.read_text(encoding="utf-8-sig")
