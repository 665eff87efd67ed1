"""The submitter's side of the queue: handing requests to workers, and following their runs."""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from habilis.entries import CallFinished, RunEnded
from habilis.errors import HabilisError, OutputMismatch, UsageError
from habilis.events import Event, Notice, Result, RunFinished, RunStarted
from habilis.gate import Budget, approval
from habilis.library.file_access import is_env_file, is_protected
from habilis.library.staging import MAX_FILES
from habilis.loop import build_result
from habilis.loop.loop import MAX_CORRECTIONS
from habilis.runner.request import (
    Events,
    Output,
    RunRequest,
    attachments,
    check_prompt,
    resolve_paths,
)
from habilis.settings import Settings
from habilis.store import Journal
from habilis.team.files import Folders, download, stored
from habilis.team.messages import Failure, QueuedRequest, decode_events, queue_name
from habilis.team.postgres import PostgresDatabase
from habilis.team.queue import QueuedRun, RunQueue
from habilis.text import Text

POLL_SECONDS = 0.03
# Each run adds to the query's cost, so a large batch asks less often.
SECONDS_PER_RUN = 0.0002
NOTICE_AFTER_SECONDS = 5


class Poller:
    """Waits on many runs with one query. It polls, so a lost connection loses nothing."""

    def __init__(self, runs: RunQueue) -> None:
        self._runs = runs
        self._waiting: dict[asyncio.Future[None], tuple[str, int]] = {}
        self._polling: asyncio.Task[None] | None = None

    async def wait(self, run: str, seen: int) -> None:
        """Return when the run has ended, or has an event after number `seen`."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiting[waiter] = run, seen
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        try:
            await waiter
        finally:
            del self._waiting[waiter]

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS + SECONDS_PER_RUN * len(self._waiting))
            if not (asked := dict(self._waiting)):
                return
            try:
                changed = await self._runs.changed(list(asked.values()))
            except Exception as error:
                for waiter in asked:
                    if not waiter.done():
                        waiter.set_exception(error)
            else:
                for waiter, (run, _) in asked.items():
                    if run in changed and not waiter.done():
                        waiter.set_result(None)


class Packed(NamedTuple):
    """Attachments ready to send: `QueuedRequest.files`, and every file, those in folders too."""

    spelled: dict[str, str]
    contents: dict[str, Path]


def pack(run: str, attached: Mapping[str, str], settings: Settings) -> Packed:
    """List the files to send. `attached` has each checked path, and how the request spells it."""
    packed, size = Packed({}, {}), 0
    for number, (checked, spelling) in enumerate(attached.items(), 1):
        path = Path(checked)
        name = f"attached/{run[-6:]}-{number}/{path.name}"
        packed.spelled[name] = spelling
        for file in _readable(path, Path(settings.home)):
            packed.contents[Path(name, file.relative_to(path)).as_posix()] = file
            size += file.stat().st_size
            if size > settings.tool_disk_mb * 2**20 or len(packed.contents) > MAX_FILES:
                raise UsageError(
                    Text(
                        "The attachments are over {tool_disk_mb} MB or {max_files:,} files, which "
                        "is more than a tool may be given.",
                        tool_disk_mb=settings.tool_disk_mb,
                        max_files=MAX_FILES,
                    )
                )
    return packed


def _readable(path: Path, home: Path) -> Iterator[Path]:
    """Yield the files that may leave this machine: no more than a tool on it would get."""
    if path.is_file():
        yield path
    for folder, _, names in os.walk(path):
        for file in (Path(folder, name) for name in names):
            target = file.resolve()
            inside = target.is_file() and target.is_relative_to(path)
            if inside and not is_env_file(file) and not is_protected(target, home):
                yield file


class QueueRunner:
    """Hands requests to the workers, and follows their runs as if they were local."""

    def __init__(self, database: PostgresDatabase, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._runs = RunQueue(database)
        self._poller = Poller(self._runs)

    @staticmethod
    def check(request: RunRequest) -> None:
        """Raise UsageError if the request holds something that cannot reach a worker."""
        if request.allow and (request.allow.read or request.allow.write):
            raise UsageError(Text("A worker cannot reach your folders. Attach files instead."))
        if request.deps is not None or request.model or request.instructions:
            raise UsageError(
                Text(
                    "A queued run has the worker's deps, model and instructions. Give them to the "
                    "worker's agent."
                )
            )

    async def start(self, request: RunRequest, journal: Journal) -> Events:
        self.check(request)
        queued, conversation = _for_worker(request), journal.conversation
        attached = attachments(request.files, Path(self._settings.home))
        if request.prompt is not None:
            check_prompt(request.prompt, has_files=bool(attached))
        queue = queue_name(self._settings.toolset, request.bot)
        if request.conversation:
            run = await self._add_to(conversation, queue, queued, attached)
        else:
            run = await self._submit(conversation, queue, queued, attached)
        async with aclosing(self._follow(run, conversation, queue, request)) as events:
            async for event in events:
                yield event

    async def resume(self, request: RunRequest, journal: Journal) -> Events:
        self.check(request)
        conversation, queue = journal.conversation, queue_name(journal.asked.toolset, request.bot)
        last = await self._own_latest(conversation)
        if last and last.status == "open" and not request.answers:
            run = last.id
        else:
            run = await self._add_to(conversation, queue, _for_worker(request), {})
        async with aclosing(self._follow(run, conversation, queue, request)) as events:
            async for event in events:
                yield event

    async def was_queued(self, conversation: str) -> bool:
        """Whether any run of the conversation went to the workers."""
        return await self._runs.latest(conversation) is not None

    async def is_open(self, conversation: str) -> bool:
        """Whether a run of the conversation waits for a worker, or is on one."""
        run = await self._runs.latest(conversation)
        return run is not None and run.status == "open"

    async def fetch(self, conversation: str, artifacts: Sequence[str]) -> None:
        """Download a run's files. Following the run does so by itself."""
        await download(self._database, conversation, self._folders(conversation), artifacts)

    async def stop(self, conversation: str) -> None:
        """End the open run. The worker finishes the step that it is in, and takes no other."""
        run, stopped = await self._own_latest(conversation), Failure("HabilisError", "Stopped.")
        if run and await self._runs.finish(run.id, None, "failed", stopped):
            journal = await Journal.find(self._database, conversation)
            if journal and journal.ended is None:
                await journal.save(RunEnded("failed", error=stopped.message, reason="stopped"))

    async def _own_latest(self, conversation: str) -> QueuedRun | None:
        run = await self._runs.latest(conversation)
        if run and run.owner != await self._database.role():
            raise UsageError(
                Text(
                    "Conversation {conversation} belongs to {owner}.",
                    conversation=conversation,
                    owner=run.owner,
                )
            )
        return run

    async def _add_to(
        self, conversation: str, queue: str, request: QueuedRequest, attached: Mapping[str, str]
    ) -> str:
        """Submit a further run, with the files that the conversation made on this machine.

        A conversation that was queued before stays in that queue.
        """
        last = await self._own_latest(conversation)
        made: list[str] = []
        if not (last and last.status == "open"):
            made = (await Journal.load(self._database, conversation)).files
        queue = last.queue if last else queue
        return await self._submit(conversation, queue, request, attached, made)

    async def _submit(
        self,
        conversation: str,
        queue: str,
        request: QueuedRequest,
        attached: Mapping[str, str],
        made: Sequence[str] = (),
    ) -> str:
        run = os.urandom(12).hex()
        spelled, contents = pack(run, attached, self._settings)
        if here := self._folders(conversation).named(made):
            sent = await stored(self._database, conversation)
            contents |= {name: path for name, path in here.items() if name not in sent}
        await self._runs.submit(run, conversation, queue, replace(request, files=spelled), contents)
        return run

    async def _follow(self, run: str, conversation: str, queue: str, request: RunRequest) -> Events:
        """Yield a run's events, and resume it for as long as this side has an answer for it.

        Only this side has `approve` and the output type. So a worker pauses at a question and
        accepts any answer, and the reply or the correction goes back as a resume.
        """
        output, corrections = Output.of(request.output), 0
        resume = replace(_for_worker(request), prompt=None, tool=None, arguments=None, answers={})
        yield RunStarted(conversation)
        try:
            while True:
                async with aclosing(self._events(run, conversation, request.live)) as events:
                    async for event in events:
                        yield event
                result, failure = await self._outcome(run, conversation)
                if result and result.questions and request.approve:
                    answers = {
                        question.call: await approval.ask(request.approve, question)
                        for question in result.questions
                    }
                    reply = replace(resume, answers=answers)
                elif result and result.status == "done" and output:
                    try:
                        result = replace(result, output=output.read(result.answer))
                        break
                    except ValueError as error:
                        result, failure = await self._reject(conversation, error)
                        reply = replace(resume, mismatch=str(error) or repr(error))
                    if (corrections := corrections + 1) > MAX_CORRECTIONS:
                        break
                else:
                    break
                run = await self._add_to(conversation, queue, reply, {})
            if result:
                yield RunFinished(result)
            if failure:
                raise failure.as_error()
        except HabilisError as error:
            error.conversation = conversation
            raise

    async def _reject(self, conversation: str, error: ValueError) -> tuple[Result, Failure]:
        """Mark a run as failed, because its answer does not fit the type."""
        mismatch = OutputMismatch(
            Text("The answer does not fit the requested type: {error}", error=error)
        )
        journal = await Journal.load(self._database, conversation)
        await journal.save(RunEnded("failed", error=str(mismatch), reason="model"))
        return build_result(journal), Failure.of(mismatch)

    async def _events(self, run: str, conversation: str, watched: bool) -> Events:
        if not watched:
            await self._poller.wait(run, 2**62)
            return
        try:
            await asyncio.wait_for(self._poller.wait(run, 0), NOTICE_AFTER_SECONDS)
        except TimeoutError:
            yield Notice("Waiting for a worker. `habilis worker` starts one.")
        seen = 0
        while True:
            state = await self._runs.get(run)  # First, since a run's events precede its end.
            for seen, body in await self._runs.events(run, seen):  # noqa: B007, B020
                for event in decode_events(body):
                    if not isinstance(event, RunStarted | RunFinished):
                        yield await self._with_local_files(event, conversation)
            if state is None or state.status != "open":
                return
            await self._poller.wait(run, seen)

    async def _with_local_files(self, event: Event, conversation: str) -> Event:
        """Download a call's artifacts, which a worker sends by name, and give their paths."""
        if not isinstance(event, CallFinished) or not event.artifacts:
            return event
        folders = self._folders(conversation)
        paths = tuple(str(folders.path(name)) for name in event.artifacts)
        await self.fetch(conversation, paths)
        with suppress(UsageError):
            journal = await Journal.load(self._database, conversation)
            event = journal.finished.get(event.id, event)
        return replace(event, artifacts=paths)

    async def _outcome(self, id: str, conversation: str) -> tuple[Result | None, Failure | None]:
        """Read how a run ended. There is no result if it was refused before its first step."""
        if (run := await self._runs.get(id)) is None:
            raise UsageError(
                Text("Conversation {conversation} has been deleted.", conversation=conversation)
            )
        failure = msgspec.json.decode(run.failure, type=Failure) if run.failure else None
        if failure and not await self._runs.has_begun(run):
            return None, failure
        result = build_result(await Journal.load(self._database, conversation))
        await self.fetch(conversation, result.artifacts)
        if failure:
            result = replace(result, status="failed", error=str(failure.as_error()), questions=())
        return result, failure

    def _folders(self, conversation: str) -> Folders:
        return Folders.of(conversation, Path(self._settings.home))


def _for_worker(request: RunRequest) -> QueuedRequest:
    output = Output.of(request.output)
    return QueuedRequest(
        prompt=request.prompt,
        tool=request.tool,
        arguments=request.arguments,
        by_person=request.by_user,
        answers={call: approval.as_answer(answer) for call, answer in request.answers.items()},
        allow=resolve_paths(request.allow),
        budget=request.budget or Budget(),
        max_rounds=request.max_rounds,
        watched=request.live,
        deltas=request.deltas and request.live,
        is_row=request.is_row,
        in_doubt=request.in_doubt,
        overrides=request.overrides or (),
        output=output.instruction if output else "",
    )
