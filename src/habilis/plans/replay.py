"""Recording a plan's calls, and running the plan against them with no side effects."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from habilis.entries import CallFinished, Record
from habilis.errors import ToolError
from habilis.gate import Tool
from habilis.library.file_access import paths_in
from habilis.plans.backends import Pinned
from habilis.plans.plan import Plan, Request
from habilis.plans.script import Script
from habilis.plans.values import ClockAndSeed
from habilis.text import Text
from habilis.values import as_text, clip, show_call

if TYPE_CHECKING:
    from habilis.library import Toolset, Version
    from habilis.library.version import Routine

MAX_BYTES = 256 * 2**10


class Recording(Record, frozen=True):
    """One run of a plan.

    Each call's `id` is its number in the plan. `outcome` is the answer or the last value.
    """

    moment: ClockAndSeed
    calls: list[CallFinished]
    outcome: Any

    def stored(self) -> Any:
        """Return the recording as JSON, or None if it is too large to keep."""
        encoded = msgspec.json.encode(self)
        return msgspec.json.decode(encoded) if len(encoded) <= MAX_BYTES else None


class Replay(Pinned):
    """Answers each call from the recording, which it must match."""

    def __init__(self, toolset: "Toolset", routine: "Routine", recording: Recording) -> None:
        super().__init__(toolset, routine)
        self._recording = recording
        self._recorded = {call.id: call for call in recording.calls}
        self._count = 0

    async def run(self, script: Script) -> Recording:
        """Run the script and return its new recording. Raises ToolError if it fails or strays."""
        plan = Plan(script.body, self, self._recording.moment)
        outcome = await plan.run(script.parameters)
        again = Recording(self._recording.moment, plan.calls, outcome.value)
        self._compare(again)
        return again

    async def call(self, requests: Sequence[Request]) -> list[CallFinished]:
        first = self._count + 1
        self._count = self._count + len(requests)
        finished: list[CallFinished] = []
        failed = False
        for number, (tool, arguments) in enumerate(requests, first):
            if not failed or str(number) in self._recorded:
                finished.append(await self._answer(_checked(str(number), tool, arguments)))
                failed = failed or finished[-1].error is not None
        return finished

    def halting(self, call: CallFinished) -> None:
        return None

    async def sleep(self, seconds: float) -> None:
        pass

    def check_end(self) -> None:
        pass

    async def _answer(self, asked: CallFinished) -> CallFinished:
        known = self._recorded.get(asked.id)
        if known is None or (known.name, known.arguments) != (asked.name, asked.arguments):
            before = _shown(known) if known else "nothing"
            raise ToolError(
                Text(
                    "It calls {asked} where the recording has {before}.",
                    asked=_shown(asked),
                    before=before,
                )
            )
        if asked.error and not known.error:
            raise ToolError(Text("{asked}: {error}", asked=_shown(asked), error=asked.error))
        return known

    def _compare(self, again: Recording) -> None:
        if len(again.calls) < len(self._recorded):
            raise ToolError(
                Text("It ends without calling {last}.", last=_shown(self._recording.calls[-1]))
            )
        if again.outcome != self._recording.outcome:
            now, before = (clip(as_text(run.outcome), 300) for run in (again, self._recording))
            raise ToolError(
                Text("It gives {now} where the recording has {before}.", now=now, before=before)
            )


class ToolResultReplay(Replay):
    """Replays a recording whose outcome is what `run_plan` told the model.

    That is the plan's value, or a note in its place if the plan had none.
    """

    def _compare(self, again: Recording) -> None:
        if again.outcome is None:
            again = msgspec.structs.replace(again, outcome=self._recording.outcome)
        super()._compare(again)


class UpgradeCheck(Replay):
    """Replays with newer versions of the tools.

    Pure ones really run, and their results may differ.
    """

    async def _answer(self, asked: CallFinished) -> CallFinished:
        known = self._recorded.get(asked.id)
        if known is None or known.name != asked.name:
            known = next((c for c in self._recording.calls if c.name == asked.name), None)
        version = await self._toolset.store.version(asked.name, self._pins[asked.name])
        if asked.error is None and _is_pure(version, asked.arguments):
            asked = await self._really_run(version, asked)
        elif asked.error is None:
            if known is None:
                raise ToolError(
                    Text(
                        "It now calls {asked}, of which there is no recording.", asked=_shown(asked)
                    )
                )
            return msgspec.structs.replace(asked, result=known.result, error=known.error_for_model)
        if asked.error and not (known and known.error):
            raise ToolError(
                Text("{asked} now fails: {error}", asked=_shown(asked), error=asked.error)
            )
        return asked

    async def _really_run(self, version: "Version", asked: CallFinished) -> CallFinished:
        from habilis.library.runner import ToolJob

        job = ToolJob(version.program, version.spec.parameters, asked.arguments, {})
        try:
            result, _ = await self._toolset.runner.run(job)
        except ToolError as error:
            return msgspec.structs.replace(asked, error=str(error))
        return msgspec.structs.replace(asked, result=result)

    def _compare(self, again: Recording) -> None:
        """A fix is meant to change results."""


def _is_pure(version: "Version", arguments: dict[str, Any]) -> bool:
    reaches_out = version.routine or version.needs.is_networked
    return not reaches_out and not paths_in(arguments, version.spec.parameters)


def _checked(number: str, tool: Tool, arguments: dict[str, Any]) -> CallFinished:
    try:
        return CallFinished(number, tool.spec.name, tool.checker.check(arguments))
    except ToolError as error:
        return CallFinished(number, tool.spec.name, arguments, error=str(error))


def _shown(call: CallFinished) -> str:
    return clip(show_call(call.name, call.arguments), 300)
