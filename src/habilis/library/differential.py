"""Differential testing: run programs on the same inputs, and find those on which they differ."""

from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, Literal, NamedTuple

import msgspec

from habilis.errors import ToolError
from habilis.sandbox import Program, Sandbox
from habilis.text import Text

Arguments = dict[str, Any]
SECONDS_PER_INPUT = 0.5
SECONDS_PER_RUN = 20.0


class InputOutcome(NamedTuple):
    """What one call did. `shown` says it for a reader, such as "returned Decimal('30')".

    `fingerprint` covers the result's value and types, or the exception's type, and any files
    that the call wrote. An "unfinished" call ran out of time or memory.
    """

    kind: Literal["returned", "raised", "unfinished"]
    fingerprint: str
    shown: str


class Difference(NamedTuple):
    """One input on which two programs differ, and what each did."""

    arguments: Arguments
    first: InputOutcome
    second: InputOutcome


async def run_on_inputs(
    sandbox: Sandbox,
    program: Program,
    inputs: Sequence[Arguments],
    *,
    seconds: float = SECONDS_PER_RUN,
    files: Mapping[str, str] | None = None,
) -> list[InputOutcome]:
    """Call the program on each input in turn, in one sandbox run with no hosts or secrets.

    The argument of a parameter in `files` is text, which the program gets as a file of that name.
    The list is shorter than `inputs` if `seconds` run out. Raises ToolError if the program does
    not load or brings its process down.
    """
    job = {
        "name": program.name,
        "source": program.source,
        "inputs": list(inputs),
        "seconds_each": SECONDS_PER_INPUT,
        "seconds": min(seconds, sandbox.limits.seconds / 2),
        "files": dict(files or {}),
        "conversion": _source_of("conversion.py"),
    }
    with sandbox.workspace() as workspace:
        harness = Program("run_each", _source_of("library/harness.py"), program.lock)
        reply = await sandbox.call(harness, job, workspace)
    try:
        return msgspec.convert(reply, list[InputOutcome])
    except msgspec.ValidationError as error:
        raise ToolError(
            Text("The results of {tool} cannot be read: {error}", tool=program.name, error=error)
        ) from error


def differences(
    inputs: Sequence[Arguments], first: Sequence[InputOutcome], second: Sequence[InputOutcome]
) -> list[Difference]:
    """List the inputs that both programs reached and treated differently, the clearest first.

    Two results come before an error, an error before an unfinished call, and then the earlier
    input. A program that reads the clock or draws random numbers differs even from itself.
    """
    found = [
        Difference(arguments, one, other)
        for arguments, one, other in zip(inputs, first, second, strict=False)
        if (one.kind, one.fingerprint) != (other.kind, other.fingerprint)
    ]

    def obscurity(difference: Difference) -> tuple[int, int]:
        kinds = [difference.first.kind, difference.second.kind]
        return kinds.count("unfinished"), kinds.count("raised")

    return sorted(found, key=obscurity)


def _source_of(file: str) -> str:
    return resources.files("habilis").joinpath(file).read_text(encoding="utf-8")
