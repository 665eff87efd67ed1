"""The public `Library`: everything that can be done with the stored tools.

Most operations load their module on first use, so that running a tool starts fast.
"""

import asyncio
import builtins
import copy
import os
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import aclosing, suppress
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

import msgspec

from habilis.api.blocking import blocking
from habilis.api.runtime import Events, Runtime, Setting, result_of
from habilis.arguments import parse, with_decimals, with_numbers
from habilis.constants import BUILDERS
from habilis.conversion import to_json
from habilis.entries import Allow, Approval, Question
from habilis.errors import (
    CallRefused,
    CutOff,
    Declined,
    HabilisError,
    ModelError,
    NotAdmitted,
    Outage,
    ToolError,
    UsageError,
)
from habilis.events import Event, Result
from habilis.gate import Approver, Budget, SearchHit
from habilis.gate.error_text import text_of
from habilis.gate.tool import MAX_OFFERS
from habilis.library import Example, Needs, Toolset, Version
from habilis.library.records import (
    DailyUse,
    Diff,
    Exported,
    History,
    Imported,
    Rechecks,
    StateChange,
    Stats,
    Stored,
    Strengthened,
    Tested,
    Tidying,
    ToolSummary,
    ToolUse,
    describe_rechecks,
    strengthening_call,
)
from habilis.library.secrets import Secrets
from habilis.library.store import undo_group
from habilis.library.tool_file import read_files
from habilis.library.version import Grant
from habilis.literals import decode_exact
from habilis.models import Model
from habilis.questions import wording
from habilis.runner.request import FilePath, RunRequest
from habilis.store import Journal
from habilis.text import Text, joined
from habilis.values import leaves

if TYPE_CHECKING:
    from habilis.api.learning import Learned, PlannedTool
    from habilis.plans.saving import Kept
    from habilis.tools.mcp.trust import Trusted

__all__ = [
    "ApprovalNeeded",
    "CallOptions",
    "DailyUse",
    "Diff",
    "Example",
    "Exported",
    "Grant",
    "History",
    "Imported",
    "Library",
    "Needs",
    "SearchHit",
    "StateChange",
    "Stats",
    "Stored",
    "Strengthened",
    "Tested",
    "Tidying",
    "ToolSummary",
    "ToolUse",
    "Version",
    "decode_arguments",
    "describe_rechecks",
]

SCORING_SECONDS = 5
_ERRORS = {
    "declined": Declined,
    "refused": CallRefused,
    "outage": Outage,
    "not_admitted": NotAdmitted,
}


class ApprovalNeeded(HabilisError):
    """A `Library` call has paused, since it has `questions` for the user and no `approve`.

    Give the answers, with its `conversation`, to `Library.resume`.
    """

    conversation: str

    def __init__(self, conversation: str, questions: tuple[Question, ...]) -> None:
        remedy = Text(
            "This needs the user's answer. Give allow= or approve=, or resume conversation "
            "{conversation} with the answers.",
            conversation=conversation,
        )
        super().__init__(joined("\n", [*map(wording, questions), remedy]))
        self.args = (conversation, questions)  # So that it can be pickled.
        self.conversation, self.questions = conversation, questions

    def __str__(self) -> str:
        return str(self._text)


class ResumeOptions(TypedDict, total=False):
    """Options for one call. `allow`, `approve` and `budget` take the place of the library's own.

    `on_event` is told of each event, such as the `Progress` of a build.
    """

    allow: Allow | None
    approve: Approver | None
    budget: Budget | None
    on_event: Callable[[Event], object] | None


class CallOptions(ResumeOptions, total=False):
    """Options for a new call. A tool may read its `files`. `conversation` continues one."""

    files: Sequence[FilePath]
    conversation: str | None


class Library:
    """The stored tools of one toolset: add, run, make, fix and maintain them.

    It takes the same settings as `Agent`, such as `home` and `toolset`, and needs a model only to
    write a tool or tests. Without `approve`, a call that needs the user raises ApprovalNeeded.
    Each async method has a blocking form, whose name ends in `_sync`.
    """

    def __init__(
        self,
        model: str | Model | None = None,
        *,
        writer_model: str | Model | None = None,
        examiner_model: str | Model | None = None,
        allow: Allow | None = None,
        approve: Approver | None = None,
        budget: Budget | None = None,
        api_key: str | None = None,
        options: Mapping[str, Any] | None = None,
        **settings: Setting,
    ) -> None:
        given: dict[str, Any] = settings
        self.runtime = Runtime(
            model=model,
            writer_model=writer_model,
            examiner_model=examiner_model,
            api_key=api_key,
            options=options,
            **given,
        )
        self._defaults = RunRequest(allow=allow, approve=approve, budget=budget)

    @classmethod
    def of(cls, runtime: Runtime, **defaults: Any) -> Self:
        """Return the library of an open runtime. `defaults` are fields of its `RunRequest`s."""
        library = cls.__new__(cls)
        library.runtime = runtime
        library._defaults = RunRequest(**defaults)
        return library

    async def close(self) -> None:
        """Release the sandbox processes and connections that nothing else is using."""
        await self.runtime.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close_sync()

    # Reading

    async def list(self, *, every_state: bool = False) -> builtins.list[ToolSummary]:
        """List the active tools by name. `every_state` adds the archived, merged and removed."""
        return await self._toolset.store.summaries(every_state=every_state)

    async def search(self, query: str, limit: int = MAX_OFFERS) -> builtins.list[SearchHit]:
        """Return the tools that a request in those words would be offered, best first."""
        return await self._toolset.search(query, limit)

    async def names(self, query: str = "", limit: int = MAX_OFFERS) -> builtins.list[str]:
        """Name every tool that can be called. This is fast for a library of any size.

        With a `query`, give up to `limit` search results, then each name that contains it.
        """
        names = await self._toolset.store.names()
        if not query:
            return names
        found = [hit.name for hit in await self.search(query, limit)]
        part = query.casefold().replace(" ", "_")
        return [*dict.fromkeys([*found, *(name for name in names if part in name.casefold())])]

    async def get(self, name: str, version: int | None = None) -> Version:
        """Return a tool's code, tests and contract, at its current version or the numbered one."""
        return await self._toolset.store.version(name, version)

    async def find(self, name: str) -> Version | None:
        """Return the version that a call of that name would run, or None if there is none."""
        return await self._toolset.store.find(name)

    async def summary(self, name: str) -> ToolSummary:
        """Return what `list` shows of one tool."""
        [summary] = await self._toolset.store.summaries_of(name)
        return summary

    async def history(self, name: str) -> History:
        """Return a tool's versions, and all that was done to it."""
        store = self._toolset.store
        current = (await self.summary(name)).version
        versions = await store.summaries_of(name, every_version=True)
        return History(current, versions, await store.changes(name))

    async def diff(self, name: str, old: int | None = None, new: int | None = None) -> Diff:
        """Compare two versions: by default the current one, and the one before it."""
        after = await self.get(name, new)
        if old is None and after.number == 1:
            raise UsageError(Text("{name} has no version before 1.", name=name))
        return Diff.between(await self.get(name, after.number - 1 if old is None else old), after)

    async def runs(self, name: str, version: int | None = None) -> builtins.list[ToolUse]:
        """List the conversations that used a tool, or one version of it, the latest first."""
        await self.get(name, version)
        runs = await self._toolset.store.runs(name)
        return [run for run in runs if version in (None, run.version)]

    async def stats(self) -> builtins.list[Stats]:
        """Return what each tool cost, how it is used, and an estimate of what it has saved."""
        from habilis.library.stats import stats

        with suppress(TimeoutError):  # The scores that are left are finished later.
            await asyncio.wait_for(self._toolset.scorer.catch_up(), SCORING_SECONDS)
        return await stats(self._toolset.store)

    async def daily_use(self, name: str | None = None, utc_offset: int = 0) -> DailyUse:
        """Count the last 30 days' calls and build tokens. `utc_offset` is in seconds east."""
        from habilis.library.stats import daily_use

        return await daily_use(self._toolset.store, name, utc_offset)

    async def toolsets(self) -> dict[str, int]:
        """Count the active tools of every toolset in this library's database."""
        return await self._toolset.store.toolsets()

    # Running

    async def run(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        by_user: bool = False,
        **options: Unpack[CallOptions],
    ) -> Any:
        """Run a tool in the sandbox, with no model, and return its value in JSON form.

        A failure raises ToolError. `by_user` says that the user chose these very arguments, which
        approves the call and lets it read the paths in them. Never set it for a model's arguments.
        """
        events = self.stream(name, arguments, by_user=by_user, **options)
        return await self._value(await result_of(events))

    def stream(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        by_user: bool = False,
        **options: Unpack[CallOptions],
    ) -> Events:
        """Run a tool, and yield its events. The last has the Result, with the files that it made.

        `arguments` may be JSON text. A pause or a tool's failure is in the Result, and not raised.
        """
        return self._call(name, {} if arguments is None else arguments, by_user, options)

    async def resume(
        self,
        conversation: str,
        answers: Mapping[str, Approval | bool] | None = None,
        **options: Unpack[ResumeOptions],
    ) -> Any:
        """Resume a call that paused, and return what its method would have returned.

        `answers` are by `Question.call`.
        """
        asked = (await self._journal(conversation)).asked
        if not asked.direct:
            raise UsageError(
                Text(
                    "{conversation} is an agent's run. Resume it with `Agent.resume`.",
                    conversation=conversation,
                )
            )
        request = self._request(options, conversation=conversation, answers=answers or {})
        events = _watched(self.runtime.resume(request), options.get("on_event"))
        return await self._in_toolset(asked.toolset)._outcome(events)

    async def as_function(self, name: str, **options: Unpack[CallOptions]) -> Callable[..., Any]:
        """Return a tool as a plain, blocking function with its name, signature and docstring.

        Each call runs in the sandbox as `run` does, so it is safe to give to another framework.
        """
        from habilis.api.library_functions import blocking_function

        version = await self._toolset.store.require(name)
        return blocking_function(version, lambda arguments: self.run(name, arguments, **options))

    async def as_async_function(
        self, name: str, **options: Unpack[CallOptions]
    ) -> Callable[..., Awaitable[Any]]:
        """Return a tool as a coroutine function, and otherwise as `as_function` does."""
        from habilis.api.library_functions import async_function

        version = await self._toolset.store.require(name)
        return async_function(version, lambda arguments: self.run(name, arguments, **options))

    # Adding, making and fixing

    async def add(
        self, file: FilePath, *, replace: bool = False, **options: Unpack[CallOptions]
    ) -> Stored:
        """Test `NAME.py` with the `test_NAME.py` beside it, and store it. Raises NotAdmitted.

        With `replace`, it takes the name even if it fails the tests of the tool that has it.
        """
        stored: Stored = await self._outcome(self.stream_add(file, replace=replace, **options))
        return stored

    def stream_add(
        self,
        file: FilePath,
        *,
        replace: bool = False,
        revises: int | None = None,
        **options: Unpack[CallOptions],
    ) -> Events:
        """Add a file, and yield the events. One that `revises` a version may change its tests."""
        extra = {"replace": replace} if revises is None else {"revises": revises}
        return self._call("add_tool", read_files(Path(file)) | extra, True, options)

    async def editable(self, name: str) -> Version:
        """Return the version that an edit starts from. A routine cannot be edited."""
        version = await self._toolset.store.require(name)
        if version.routine:
            raise UsageError(
                Text("{name} is a routine. Keep a corrected plan in its place.", name=name)
            )
        return version

    async def edit(
        self,
        name: str,
        *,
        source: str | None = None,
        tests: str | None = None,
        **options: Unpack[CallOptions],
    ) -> Stored:
        """Store a tool's next version, with other code or other tests, if it passes them."""
        version = await self.editable(name)
        arguments = {
            "name": name,
            "source": version.source if source is None else source,
            "tests": version.tests if tests is None else tests,
            "revises": version.number,
        }
        return await self._call_to_store("add_tool", arguments, options)

    async def make(
        self,
        name: str,
        signature: str,
        requirement: str,
        *,
        needs: Needs | None = None,
        examples: Sequence[Example] = (),
        **options: Unpack[CallOptions],
    ) -> Stored:
        """Have the writer write a tool, and the examiner its tests. Raises NotAdmitted.

        `signature` is like `(year: int) -> bool`. `examples` are cases that it must pass.
        """
        arguments = {"name": name, "signature": signature, "requirement": requirement}
        details = {"needs": needs or Needs(), "examples": examples}
        return await self._call_to_store("make_tool", arguments | details, options)

    async def fix(
        self,
        name: str,
        problem: str,
        *,
        examples: Sequence[Example] = (),
        **options: Unpack[CallOptions],
    ) -> Stored:
        """Have a tool repaired. Its stored tests stay, and new ones must show the `problem`.

        Give the `conversation` of a ToolError, and the repair must cure that call too.
        """
        arguments = {"name": name, "problem": problem, "examples": examples}
        return await self._call_to_store("fix_tool", arguments, options)

    async def keep(
        self,
        conversation: str,
        name: str,
        *,
        call: str | None = None,
        parameters: Mapping[str, str] | None = None,
        description: str = "",
        replace: bool = False,
        strengthen: bool = True,
        toolset: str | None = None,
    ) -> "Kept":
        """Keep a conversation's last plan that worked, or that of `call`, as a routine.

        `parameters` maps each new parameter's name to the literal that it replaces. With a model,
        the tests of the routine's tools are strengthened. It goes into the toolset in which the
        conversation ran, unless `toolset` names another.
        """
        from habilis.plans.saving import keep_from

        journal = await self._journal(conversation)
        library = self._in_toolset(toolset or journal.asked.toolset)
        with undo_group():
            kept = await keep_from(
                library._toolset,
                journal,
                name,
                call_id=call,
                parameters=parameters,
                description=description,
                may_replace=replace,
            )
            tools = kept.to_strengthen if strengthen and self._has_model else ()
            outcomes = [await library._strengthen_or_say_why(tool) for tool in tools]
        return kept._replace(strengthened=tuple(outcomes))

    async def learn(
        self,
        field: str = "",
        *,
        file: FilePath | None = None,
        max_tools: int = 10,
        max_rounds: int | None = None,
        on_job: "Callable[[PlannedTool, Learned], object] | None" = None,
        **options: Unpack[ResumeOptions],
    ) -> "Learned":
        """Build a field's tools ahead of time, from a description or a `file` of sample requests.

        The runs share one budget, by default of 500,000 tokens. `on_job` is told as each begins.
        """
        from habilis.api.learning import Learning, sample_requests

        samples = sample_requests(Path(file)) if file else ""
        request = self._request(options, max_rounds=max_rounds, deltas=False)
        learning = Learning(self.runtime, request, on_job, options.get("on_event"))
        return await learning.run("\n\n".join(filter(None, [field, samples])), max_tools)

    # Testing

    async def test(self, name: str, *, score: bool = True, strengthen: bool = False) -> Tested:
        """Run a tool's stored tests again. `score` also finds the mutants that none catches.

        With `strengthen`, the examiner then adds tests for those.
        """
        from habilis.library.maintenance import retest

        tested = await retest(self._toolset, name, score=score or strengthen)
        if strengthen and tested.survivors:
            outcome = await self.strengthen(name)
            if outcome.caught:
                tested = await retest(self._toolset, name, score=score)
            tested.strengthened = outcome
        return tested

    async def strengthen(self, name: str, **options: Unpack[CallOptions]) -> Strengthened:
        """Have the examiner add tests for the mutants that a tool's tests miss."""
        result = await result_of(self._call(*strengthening_call(name), True, options))
        return Strengthened.of(result.calls[0])

    # Changes that `undo` takes back

    async def rollback(self, name: str, version: int | None = None) -> StateChange:
        """Make another stored version the current one: by default, the one before."""
        from habilis.library.maintenance import rollback

        return await rollback(self._toolset, name, version)

    async def remove(self, name: str) -> StateChange:
        """Take a tool out of use. Its versions are kept."""
        from habilis.library.maintenance import remove

        return await remove(self._toolset.store, name)

    async def restore(self, name: str) -> StateChange:
        """Bring back a removed, archived or merged tool."""
        from habilis.library.maintenance import restore

        return await restore(self._toolset.store, name)

    async def archive(self, name: str) -> StateChange:
        """Stop offering a tool. It still runs when it is called by name."""
        from habilis.library.maintenance import archive

        return await archive(self._toolset.store, name)

    async def pin(self, name: str, pinned: bool = True) -> StateChange:
        """Keep a tool from being archived or merged away, or stop doing so."""
        from habilis.library.maintenance import pin

        return await pin(self._toolset.store, name, pinned)

    async def plan_tidy(self, progress: Callable[[str], object] | None = None) -> Tidying:
        """Find what could be merged or archived, and change nothing."""
        from habilis.library.tidying import survey

        return await survey(self._toolset, progress or (lambda text: None))

    async def tidy(self, plan: Tidying | None = None) -> Rechecks:
        """Merge and archive as `plan_tidy` proposes, all or nothing.

        Return the routines that were checked again, each with its problems.
        """
        from habilis.library.tidying import apply

        return await apply(self._toolset, plan or await self.plan_tidy())

    async def undo(self) -> builtins.list[StateChange]:
        """Take back the last change to the toolset, or to your grants in it, and list its steps."""
        from habilis.library.maintenance import undo

        return await undo(self._toolset.store)

    # Permissions

    @property
    def secrets(self) -> Secrets:
        """The secrets that tools can be granted, with `set`, `names` and `remove`."""
        return self._toolset.secrets

    async def grants(self, name: str | None = None) -> dict[str, Grant]:
        """Return what each tool, or the named one, has been granted, if anything."""
        if name is not None:
            await self._toolset.store.require(name)
        grants = (await self._toolset.grants.all()).items()
        return {
            tool: grant for tool, grant in grants if name in (None, tool) and grant.allows_anything
        }

    async def grant(
        self,
        name: str,
        *,
        always: bool = False,
        internal_hosts: Sequence[str] = (),
        update: Sequence[FilePath] = (),
    ) -> None:
        """Let a tool's calls run without asking, reach private addresses or replace those files."""
        from habilis.library.maintenance import widen

        if isinstance(internal_hosts, str) or isinstance(update, str | os.PathLike):
            raise UsageError(Text("Give internal_hosts and update as lists, even for one item."))
        paths = [os.fspath(path) for path in update]
        await widen(self._toolset, name, always=always, internal_hosts=internal_hosts, update=paths)

    async def revoke(self, name: str) -> None:
        """Take back all that a tool was granted."""
        from habilis.library.maintenance import revoke

        await revoke(self._toolset, name)

    async def trusted(self, name: str | None = None) -> "builtins.list[Trusted]":
        """List the MCP tools that the user has allowed always: all, or one tool or server's."""
        from habilis.tools.mcp.trust import Trust

        tools = await Trust(self.runtime.database).all()
        return [tool for tool in tools if name in (None, tool.name, tool.server)]

    async def revoke_trust(self, name: str) -> "builtins.list[Trusted]":
        """Make an MCP tool, or a server's tools, ask again, and list them."""
        from habilis.tools.mcp.trust import Trust

        if not (tools := await self.trusted(name)):
            raise UsageError(
                Text(
                    'Nothing is remembered for {name}. A server with "trust" in your '
                    "configuration stays trusted until you remove that.",
                    name=name,
                )
            )
        for tool in tools:
            await Trust(self.runtime.database).revoke(tool)
        return tools

    # Sharing

    async def export(
        self,
        folder: FilePath,
        *,
        skill: bool = False,
        private: bool = False,
        reviewed: Collection[str] = (),
    ) -> Exported:
        """Write the toolset into a new folder, as plain files that pass under pytest.

        `skill` makes it an Agent Skills folder. Whatever seems to hold the user's data is left
        out, unless the export is `private` or the tool is named as `reviewed`.
        """
        from habilis.api.library_export import export

        return await export(
            self._toolset, Path(folder), skill=skill, private=private, reviewed=reviewed
        )

    async def import_folder(
        self, folder: FilePath, **options: Unpack[CallOptions]
    ) -> builtins.list[Imported]:
        """Test and store a folder of tools, asking afresh for what they need.

        A tool that is refused or needs the user says so in its item, and holds up no other.
        """
        from habilis.api.library_import import import_folder

        return await import_folder(
            self._toolset,
            Path(folder),
            lambda arguments: result_of(self._call("add_tool", arguments, False, options)),
        )

    close_sync = blocking(close)
    list_sync = blocking(list)
    search_sync = blocking(search)
    names_sync = blocking(names)
    get_sync = blocking(get)
    find_sync = blocking(find)
    summary_sync = blocking(summary)
    history_sync = blocking(history)
    diff_sync = blocking(diff)
    runs_sync = blocking(runs)
    stats_sync = blocking(stats)
    daily_use_sync = blocking(daily_use)
    toolsets_sync = blocking(toolsets)
    run_sync = blocking(run)
    resume_sync = blocking(resume)
    as_function_sync = blocking(as_function)
    as_async_function_sync = blocking(as_async_function)
    add_sync = blocking(add)
    editable_sync = blocking(editable)
    edit_sync = blocking(edit)
    make_sync = blocking(make)
    fix_sync = blocking(fix)
    keep_sync = blocking(keep)
    learn_sync = blocking(learn)
    test_sync = blocking(test)
    strengthen_sync = blocking(strengthen)
    rollback_sync = blocking(rollback)
    remove_sync = blocking(remove)
    restore_sync = blocking(restore)
    archive_sync = blocking(archive)
    pin_sync = blocking(pin)
    plan_tidy_sync = blocking(plan_tidy)
    tidy_sync = blocking(tidy)
    undo_sync = blocking(undo)
    grants_sync = blocking(grants)
    grant_sync = blocking(grant)
    revoke_sync = blocking(revoke)
    trusted_sync = blocking(trusted)
    revoke_trust_sync = blocking(revoke_trust)
    export_sync = blocking(export)
    import_folder_sync = blocking(import_folder)

    @property
    def _toolset(self) -> Toolset:
        return self.runtime.toolset

    @property
    def _has_model(self) -> bool:
        choice = self.runtime.resources.models.choice
        return bool(self.runtime.settings.model or choice.model or choice.examiner)

    def _in_toolset(self, toolset: str) -> Self:
        library = copy.copy(self)
        library.runtime = self.runtime.in_toolset(toolset)
        return library

    async def _journal(self, conversation: str) -> Journal:
        return await Journal.load(self.runtime.resources.journals, conversation)

    def _request(self, options: ResumeOptions, **fields: Any) -> RunRequest:
        if unknown := options.keys() - CallOptions.__optional_keys__:
            raise TypeError(f"A call has no option {min(unknown)!r}. Give arguments in a dict.")
        given = {k: v for k, v in options.items() if v is not None and k != "on_event"}
        return msgspec.structs.replace(self._defaults, **given | fields, queue=False)

    def _call(
        self, name: str, arguments: Mapping[str, Any] | str, by_user: bool, options: CallOptions
    ) -> Events:
        """Start one journaled call with no agent. Every method that runs code comes here."""
        try:
            plain = arguments if isinstance(arguments, str) else to_json(dict(arguments))
        except (TypeError, ValueError, RecursionError) as error:
            raise UsageError(
                Text(
                    "The arguments of {name} cannot be sent as JSON: {error}",
                    name=name,
                    error=error,
                )
            ) from error
        request = self._request(options, tool=name, arguments=plain, by_user=by_user)
        return _watched(self._start(request, arguments), options.get("on_event"))

    async def _start(self, request: RunRequest, given: Mapping[str, Any] | str) -> Events:
        """Start a call. A Decimal is sent as text, unless its parameter is an int or a float."""
        typed = {} if isinstance(given, str) else dict(given)
        if any(isinstance(leaf, Decimal) for leaf in leaves(typed)) and (
            tool := await self._toolset.store.find(request.tool or "", skip_damaged=True)
        ):
            arguments = with_numbers(request.arguments, typed, tool.spec.parameters)
            request = msgspec.structs.replace(request, arguments=arguments)
        async with aclosing(self.runtime.start(request)) as events:
            async for event in events:
                yield event

    async def _call_to_store(
        self, tool: str, arguments: Mapping[str, Any], options: CallOptions
    ) -> Stored:
        stored: Stored = await self._outcome(self._call(tool, arguments, True, options))
        return stored

    async def _outcome(self, events: Events) -> Any:
        """Return a call's value, which is a `Stored` for a call that stores a tool."""
        result = await result_of(events)
        value = await self._value(result)
        call = result.calls[0]
        if call.name == "add_tool":
            return msgspec.convert(value, Stored)
        if call.name not in BUILDERS:
            return value
        if call.arguments.get("strengthen"):
            return Strengthened.of(call)
        version = await self.get(call.arguments["name"])
        left_behind = value.get("routines_left_behind", {})
        return Stored(version.name, version.number, str(version.verdict), left_behind)

    async def _value(self, result: Result) -> Any:
        """Return a direct call's value, or raise what stopped it."""
        if result.status == "done":
            return result.calls[0].result
        if result.status == "paused":
            raise ApprovalNeeded(result.conversation, result.questions)
        call = result.calls[0]
        kind = CutOff if call.in_doubt else _ERRORS.get(call.error_kind or "", ToolError)
        error = kind(text_of(call, await self._journal(result.conversation)))
        error.conversation = result.conversation
        raise error

    async def _strengthen_or_say_why(self, name: str) -> Strengthened:
        """Strengthen a tool's tests, and return a model's failure in place of raising it."""
        try:
            return await self.strengthen(name)
        except (ModelError, UsageError) as error:
            return Strengthened(name, error=str(error))


def decode_arguments(text: bytes, tool: Version) -> Any:
    """Decode a JSON object of arguments, and keep every digit of those that are Decimals."""
    try:
        written = parse(msgspec.convert(decode_exact(text), dict[str, Any]))
    except (ValueError, RecursionError, ToolError) as error:
        raise UsageError(Text("The request's arguments are wrong: {error}", error=error)) from None
    return with_decimals(written, tool.spec.parameters)


async def _watched(events: Events, on_event: Callable[[Event], object] | None) -> Events:
    async with aclosing(events):
        async for event in events:
            if on_event:
                on_event(event)
            yield event
