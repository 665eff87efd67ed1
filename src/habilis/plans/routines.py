"""A kept plan as a library tool."""

import os
import time
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from habilis.arguments import map_paths
from habilis.errors import NotAdmitted, ToolError
from habilis.gate import CallContext
from habilis.library import Toolset, Version
from habilis.library.duplicates import shape
from habilis.library.file_access import PathPolicy
from habilis.library.toolset import ReplayableTool
from habilis.library.version import Routine
from habilis.plans.backends import RoutineBackend
from habilis.plans.plan import Plan, already_ran
from habilis.plans.replay import Recording, Replay, UpgradeCheck
from habilis.plans.script import Script
from habilis.plans.values import moment_of
from habilis.text import Text, joined, message_of
from habilis.values import clip

NO_RECORDING = Text("It has no recording, so it cannot be replayed. Keep it again.")


class RoutineTool(ReplayableTool):
    """Runs a routine. It holds no grant: each inner call asks and is allowed as it would alone."""

    composite = True

    def __init__(self, toolset: Toolset, version: Version) -> None:
        assert version.routine
        self.spec = version.spec
        self._toolset, self._version = toolset, version
        self._routine = version.routine

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        toolset = self._toolset
        script = Script(self._version.source)
        context.version = self._version.number
        backend = RoutineBackend(context, toolset, self._routine)
        plan = Plan(script.body, backend, await moment_of(context))
        try:
            async with toolset.uses.recording(self._version, context.journal):
                if gone := await self._gone():
                    raise ToolError(joined(" ", gone))
                for line in [*self._defaults_used(arguments), *await self._outdated()]:
                    context.report(self.spec.name, line)
                if context.typed_by_user:
                    arguments = await self._attach_typed_paths(arguments, context)
                outcome = await plan.run(script.parameters | arguments)
        except ToolError as error:
            await context.allow_retry(plan.failed_calls)
            if context.journal.asked.direct:
                raise ToolError(message_of(error)) from None
            raise ToolError(
                Text("{error}\n{already_ran}", error=error, already_ran=already_ran(plan.calls))
            ) from None
        return outcome.value

    async def test(self) -> list[str]:
        try:
            await self._replay(Replay, self._routine)
        except ToolError as error:
            return [str(error)]
        return []

    async def recheck(self) -> list[str]:
        if gone := await self._gone():
            return list(map(str, gone))
        toolset, pins = self._toolset, self._routine.pins
        try:
            active = {name: await toolset.store.require(name) for name in pins}
            moved = Routine({name: version.number for name, version in active.items()})
            if moved.pins == pins:
                return await self.test() if self._routine.recording else []
            for name, new in active.items():
                if new.number != pins[name]:
                    self._check_fit(await toolset.store.version(name, pins[name]), new)
            if self._routine.recording:
                recording = await self._replay(UpgradeCheck, moved)
                moved = replace(moved, recording=recording.stored())
            origin = replace(self._version.origin, at=time.time())
            await toolset.save(replace(self._version, routine=moved, origin=origin), self._version)
        except ToolError as error:
            return [str(error)]
        return []

    def _check_fit(self, old: Version, new: Version) -> None:
        """Raise ToolError if the plan may not be able to call `new` as it called `old`."""
        if new.returns != old.returns:
            raise ToolError(
                Text(
                    "{tool} now returns {new}, not {old}.",
                    tool=new.name,
                    new=new.returns,
                    old=old.returns,
                )
            )
        if self._routine.recording is None and _signature(new) != _signature(old):
            raise ToolError(
                Text(
                    "The parameters of {tool} have changed. {no_recording}",
                    tool=new.name,
                    no_recording=NO_RECORDING,
                )
            )

    async def _replay(self, kind: type[Replay], routine: Routine) -> Recording:
        if self._routine.recording is None:
            raise NotAdmitted(NO_RECORDING)
        recording = msgspec.convert(self._routine.recording, Recording)
        return await kind(self._toolset, routine, recording).run(Script(self._version.source))

    async def _gone(self) -> list[Text]:
        return [
            Text(
                "{routine} needs {tool}, which is no longer in the library.",
                routine=self.spec.name,
                tool=name,
            )
            for name in self._routine.pins
            if not (state := await self._toolset.store.state(name)) or state.state == "removed"
        ]

    async def _outdated(self) -> list[str]:
        """Write a line for each tool that is pinned to other code than its name now runs."""
        lines = []
        for name, number in self._routine.pins.items():
            current = await self._toolset.store.find(name, skip_damaged=True)
            if current and current.number != number:
                pinned = await self._toolset.store.version(name, number)
                if current.routine or pinned.program != current.program:
                    lines.append(
                        f"runs {name} version {number}, not the current version {current.number}. "
                        "To move on, keep the routine again."
                    )
        return lines

    def _defaults_used(self, arguments: dict[str, Any]) -> list[str]:
        """Say which defaults a call relies on.

        No guess tells every period from a constant, so each default is said when it is used.
        """
        defaults = [
            f"{name}={clip(repr(field['default']), 80)}"
            for name, field in self.spec.parameters["properties"].items()
            if "default" in field and name not in arguments
        ]
        return [f"by default, {', '.join(defaults)}"] if defaults else []

    async def _attach_typed_paths(self, arguments: dict[str, Any], context: CallContext) -> Any:
        """Attach the paths that the user typed, and return the arguments with real paths.

        A typed path counts as attached, and means the same when resumed in another folder.
        """
        policy = PathPolicy(self._toolset.home, anywhere=True)
        attached: list[str] = []

        def settle(named: str) -> str:
            path = os.path.expanduser(named)
            if os.path.exists(path):
                attached.append(str(policy.place(named).path))
            elif named == Path(named).name or "\0" in named:
                return named  # A file to be made, or a fault for the inner tool to name.
            else:
                attached.append(os.path.realpath(path))
            return attached[-1]

        settled, files = await context.note(
            "typed", lambda: [map_paths(arguments, self.spec.parameters, settle), attached]
        )
        if not context.journal.allow.read:  # As for any tool, --allow-read then sets the bounds.
            context.journal.files += files
        return settled


def _signature(version: Version) -> tuple[list[str], str]:
    return list(version.spec.parameters.get("properties", ())), shape(version)
