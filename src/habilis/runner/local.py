"""Carrying out a request in this process: with a model, or as one direct call of a tool."""

import logging
from collections.abc import Set
from contextlib import aclosing

import msgspec
from msgspec.structs import replace

from habilis.constants import BUILDERS, DEFAULT_ROUNDS
from habilis.entries import ApprovalAnswered, Checkpoint, RunRequested, RunResumed
from habilis.errors import UsageError
from habilis.events import RunFinished, RunStarted
from habilis.gate import Budget, Catalog, Gate
from habilis.gate.approval import as_answer
from habilis.gate.retry import IN_DOUBT, notes_for_retry, retries_on_resume
from habilis.loop import Loop, close_unanswered
from habilis.runner.assembly import RunConfig, forge_tools, notices
from habilis.runner.message import first_message
from habilis.runner.request import (
    Events,
    Output,
    RunRequest,
    attachments,
    check_prompt,
    resolve_paths,
)
from habilis.runner.resources import Resources
from habilis.store import Journal
from habilis.store.lease import current_lease
from habilis.text import Text
from habilis.tools.discovery import announce
from habilis.transcript import Reply, ToolCall, Usage


class ModelRunner:
    """Runs a prompt with an agent's model and tools."""

    def __init__(self, config: RunConfig) -> None:
        self._config = config

    async def start(self, request: RunRequest, journal: Journal) -> Events:
        config, prompt = self._config.for_conversation(journal), request.prompt or ""
        output, is_new = Output.of(request.output), not journal.entries
        asked = _opening(request, config.resources)
        check_prompt(prompt, has_files=bool(asked.files))
        close_unanswered(journal)
        journal.add(asked, *config.state_entries)
        catalog = config.catalog
        found = await catalog.search(prompt, journal)
        if is_new:
            journal.add(config.prefix.opening(await catalog.describe(hit.name for hit in found)))
        offers = await announce(journal, catalog, found)
        formatted = replace(asked, text=config.format_prompt(prompt))
        closing = output.instruction if output else ""
        await journal.save(await first_message(formatted, offers, closing, catalog.has_plans))
        async with aclosing(_run_loop(config, request, journal, output)) as events:
            yield await anext(events)
            for notice in notices(catalog):
                if not request.live:  # The caller reads no events.
                    logging.getLogger("habilis").warning("%s", notice.text)
                yield notice
            async for event in events:
                yield event

    async def resume(self, request: RunRequest, journal: Journal) -> Events:
        config = self._config.for_conversation(journal, resuming=True)
        output = Output.of(request.output)
        if not config.prefix.matches(journal.opened):
            for _, call in journal.unanswered:
                if not await config.catalog.find(call.name):
                    raise UsageError(
                        Text(
                            "This run waits on {tool}, which this agent does not have. Resume it "
                            "from the program that started it.",
                            tool=call.name,
                        )
                    )
        journal.add(*(entry for entry in config.state_entries if entry.seat != journal.bot_state))
        await _prepare_resume(request, journal)
        async with aclosing(_run_loop(config, request, journal, output)) as events:
            async for event in events:
                yield event


class CallRunner:
    """Runs one journaled call of a library tool, or of a tool that changes the library."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources

    async def start(self, request: RunRequest, journal: Journal) -> Events:
        asked = _opening(request, self._resources)
        if request.granted_paths_only and not asked.allow.read:
            # With no folder granted, a typed argument may be any path. This one opens nothing.
            asked = replace(asked, allow=replace(asked.allow, read=(str(self._resources.outputs),)))
        close_unanswered(journal)
        journal.add(
            replace(asked, direct="person" if request.by_user else "program"),
            Reply(calls=(tool_call(request),), usage=Usage()),
        )
        if request.in_doubt:
            journal.add(Checkpoint(journal.unanswered[0][0], IN_DOUBT, True))
        await journal.save()
        async with aclosing(self._run_call(request, journal)) as events:
            async for event in events:
                yield event

    async def resume(self, request: RunRequest, journal: Journal) -> Events:
        """Resume the call. If it was cut off, record that, and then ask whether to repeat it."""
        cut_off = journal.started.keys() - journal.finished.keys()
        await _prepare_resume(request, journal)
        async with aclosing(self._run_call(request, journal)) as events:
            async for event in events:
                if isinstance(event, RunFinished) and _asks_at_once(request, journal, cut_off):
                    break
                yield event
            else:
                return
        _retry_call(journal)
        await journal.save()
        async with aclosing(self._run_call(request, journal)) as events:
            async for event in events:
                if not isinstance(event, RunStarted):
                    yield event

    def _run_call(self, request: RunRequest, journal: Journal) -> Events:
        resources = self._resources
        called = {call.name for _, call in journal.unanswered}
        listed = forge_tools(resources) if called.intersection(BUILDERS) else []
        if "add_tool" in called:
            from habilis.library.adding import AddTool  # Running a tool needs none of it.

            listed.append(AddTool(resources.toolset))
        catalog = Catalog(listed, [resources.toolset])
        return Loop(_gate(catalog, resources, request, journal, stream=False), None).events()


def tool_call(request: RunRequest) -> ToolCall:
    """Return a request's direct call as the journal holds it."""
    arguments = request.arguments
    text = arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
    return ToolCall("call", request.tool or "", text)


def _opening(request: RunRequest, resources: Resources) -> RunRequested:
    """Check a request's files and grants, and return the entry that starts its run."""
    return RunRequested(
        request.prompt or "",
        files=tuple(attachments(request.files, resources.home)),
        allow=resolve_paths(request.allow),
        toolset=resources.settings.toolset,
        max_rounds=DEFAULT_ROUNDS if request.max_rounds is None else request.max_rounds,
        budget=request.budget_limits,
        instructions=request.instructions,
        overrides=request.overrides or (),
    )


def _run_loop(
    config: RunConfig, request: RunRequest, journal: Journal, output: Output | None
) -> Events:
    gate = _gate(config.catalog, config.resources, request, journal, stream=request.deltas)
    return config.loop(gate, journal.max_rounds, output.read if output else None).events()


def _gate(
    catalog: Catalog, resources: Resources, request: RunRequest, journal: Journal, *, stream: bool
) -> Gate:
    return Gate(
        catalog,
        journal,
        resources.outputs,
        Budget(*journal.budget),
        request.approve,
        stream=stream,
        live=request.live,
        hooks=resources.hooks,
        deps=request.deps,
    )


async def _prepare_resume(request: RunRequest, journal: Journal) -> None:
    """Record that the latest run continues, with the request's answers, grants and limits."""
    questions = journal.ended.questions if journal.ended else ()
    topics = {question.call: question.topic for question in questions}
    if unknown := request.answers.keys() - topics.keys():
        raise UsageError(
            Text(
                "No question waits for {unknown}. Waiting: {waiting}.",
                unknown=", ".join(sorted(unknown)),
                waiting=", ".join(topics) or Text("none"),
            )
        )
    if journal.ended and journal.ended.status == "done":
        return
    retries = retries_on_resume(journal)
    journal.add(RunResumed(resolve_paths(request.allow), request.max_rounds, request.budget_limits))
    for call, answer in request.answers.items():
        journal.add(ApprovalAnswered(call, topics[call], as_answer(answer)))
    if retries:
        _retry_call(journal)
    await journal.save()


def _asks_at_once(request: RunRequest, journal: Journal, cut_off: Set[str]) -> bool:
    """Whether a resume has only found a cut-off call to be in doubt, and should go on to ask.

    A batch leaves such a row to the user, and so does a worker that has taken over by itself.
    """
    lease = current_lease.get()
    if request.is_row or (lease and lease.epoch > 1):
        return False
    return not cut_off.isdisjoint(journal.fatal) and retries_on_resume(journal)


def _retry_call(journal: Journal) -> None:
    """Start a run that takes over a failed direct call's work, as no model will make it again."""
    failed = journal.calls[-1]
    reply = next(entry for entry in reversed(journal.entries) if isinstance(entry, Reply))
    journal.add(replace(journal.asked, allow=journal.allow, budget=journal.budget), reply)
    journal.add(*notes_for_retry(journal, failed.id, journal.unanswered[0][0]))
