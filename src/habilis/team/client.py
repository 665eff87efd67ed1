"""Waiting on many runs with one query. It polls, so a lost connection loses no news."""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import msgspec
from msgspec.structs import replace

from habilis.api import Runtime, request
from habilis.api.agent import RunOptions
from habilis.api.blocking import block_on
from habilis.api.request import Output
from habilis.api.runtime import Events, result_of
from habilis.entries import Allow, Approval, CallFinished, RunEnded
from habilis.errors import HabilisError, OutputMismatch, UsageError
from habilis.events import Event, Notice, Result, RunFinished, RunStarted
from habilis.gate import Approver, Budget, approval
from habilis.gate.approval import as_answer
from habilis.library.file_access import is_env_file, is_protected
from habilis.library.staging import MAX_FILES
from habilis.loop import build_result
from habilis.settings import Settings, load_settings
from habilis.store import Journal
from habilis.store.lease import new_conversation
from habilis.team.files import Folders, download, stored
from habilis.team.messages import Failure, Order, decode_events, queue_name, shared_database

if TYPE_CHECKING:
    from habilis.team.queue import QueuedRun, RunQueue


POLL_SECONDS = 0.03
# Each run adds to the query's cost, so a large batch asks less often.
SECONDS_PER_RUN = 0.0002

PATIENCE_SECONDS = 5


class Poller:
    def __init__(self, runs: "RunQueue") -> None:
        self._runs = runs
        self._waiting: dict[asyncio.Future[None], tuple[str, int]] = {}
        self._polling: asyncio.Task[None] | None = None

    async def of(self, run: str, seen: int) -> None:
        """Return when the run has ended, or has an event after number `seen`."""
        heard = asyncio.get_running_loop().create_future()
        self._waiting[heard] = run, seen
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        try:
            await heard
        finally:
            del self._waiting[heard]

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS + SECONDS_PER_RUN * len(self._waiting))
            if not (asked := dict(self._waiting)):
                return
            try:
                news = await self._runs.with_news(list(asked.values()))
            except Exception as error:
                for heard in asked:
                    if not heard.done():
                        heard.set_exception(error)
            else:
                for heard, (run, _) in asked.items():
                    if run in news and not heard.done():
                        heard.set_result(None)


class Packed(NamedTuple):
    """`spelled` is for `Order.files`. `contents` has every file to send, those in folders too."""

    spelled: dict[str, str]
    contents: dict[str, Path]


def pack(run: str, attached: Mapping[str, str], settings: Settings) -> Packed:
    """`attached` has each checked path, and how the request spells it."""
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
                    f"The attachments are over {settings.tool_disk_mb} MB or {MAX_FILES:,} files, "
                    "which is more than a tool may be handed."
                )
    return packed


def _readable(path: Path, home: Path) -> Iterator[Path]:
    """No more leaves this machine than a tool on it would be handed."""
    if path.is_file():
        yield path
    for folder, _, names in os.walk(path):
        for file in (Path(folder, name) for name in names):
            target = file.resolve()
            inside = target.is_file() and target.is_relative_to(path)
            if inside and not is_env_file(file) and not is_protected(target, home):
                yield file


class QueuedAgent:
    """`Agent`'s ways to run. The model, instructions and functions are those of the worker.

    A run goes on when its submitter leaves, and `resume` follows it again. `bot` is the name of
    the bot that the worker must play. Other keywords are settings, such as `database_url`.
    """

    def __init__(
        self,
        *,
        bot: str | None = None,
        max_rounds: int | None = None,
        budget: Budget | None = None,
        allow: Allow | None = None,
        approve: Approver | None = None,
        **settings: str | float | os.PathLike[str] | None,
    ) -> None:
        self.runtime = Runtime.of(load_settings(**settings))
        self._database = shared_database(self.runtime)
        if allow and (allow.read or allow.write):
            raise UsageError("A worker cannot reach your folders. Attach files instead.")
        self.approve, self._queue = approve, queue_name(self.runtime.settings.toolset, bot)
        self._order = Order(
            allow=allow or Allow(), budget=budget or Budget(), max_rounds=max_rounds
        )
        from habilis.team.queue import RunQueue

        self._runs = RunQueue(self._database)
        self._news = Poller(self._runs)

    async def run(self, prompt: str, **options: Unpack[RunOptions]) -> Result:
        """The result is done or paused. A failure raises a HabilisError."""
        return await result_of(self._begin(prompt, options, self._order))

    def run_sync(self, prompt: str, **options: Unpack[RunOptions]) -> Result:
        return block_on(self.run(prompt, **options))

    def stream(self, prompt: str, *, deltas: bool = True, **options: Unpack[RunOptions]) -> Events:
        return self._begin(prompt, options, replace(self._order, watched=True, deltas=deltas))

    async def resume(
        self,
        conversation: str,
        answers: Mapping[str, Approval] | None = None,
        *,
        output: Any = None,
    ) -> Result:
        order = replace(self._order, answers=_plain(answers))
        return await result_of(self._resume(conversation, order, output and Output(output)))

    def resuming(
        self,
        conversation: str,
        answers: Mapping[str, Approval] | None = None,
        *,
        output: Any = None,
        deltas: bool = True,
    ) -> Events:
        order = replace(self._order, answers=_plain(answers), watched=True, deltas=deltas)
        return self._resume(conversation, order, output and Output(output))

    def carry_on(
        self, journal: Journal, answers: Mapping[str, Approval], output: Any, deltas: bool
    ) -> Events:
        """Go on with a run that `Resumption` has found to be the workers'."""
        return self.resuming(journal.conversation, answers, output=output, deltas=deltas)

    def call(
        self,
        name: str,
        arguments: Any,
        *,
        by_person: bool,
        files: Sequence[str] = (),
        conversation: str | None = None,
    ) -> Events:
        """`Runtime.call`, on a worker. `files` are the arguments that name files to send."""
        order = replace(self._order, tool=name, arguments=arguments, by_person=by_person)
        return self._start(order, files, conversation, None)

    async def is_open(self, conversation: str) -> bool:
        """Whether a run of it waits for a worker, or is on one."""
        run = await self._runs.latest(conversation)
        return run is not None and run.status == "open"

    async def fetch(self, conversation: str, artifacts: Sequence[str]) -> None:
        """Bring those files here. Following a run does so by itself."""
        await download(self._database, conversation, self._folders(conversation), artifacts)

    async def stop(self, conversation: str) -> None:
        """End its open run. The worker finishes the step that it is in, and takes no other."""
        run, stopped = await self._own_latest(conversation), Failure("HabilisError", "Stopped.")
        if run and await self._runs.finish(run.id, None, "failed", stopped):
            journal = await Journal.find(self._database, conversation)
            if journal and journal.ended is None:
                await journal.save(RunEnded("failed", error=stopped.message, reason="stopped"))

    def _begin(self, prompt: str, options: RunOptions, order: Order) -> Events:
        output = Output(options["output"]) if options.get("output") else None
        order = replace(order, prompt=f"{prompt}\n\n{output.instruction}" if output else prompt)
        return self._start(order, options.get("files", ()), options.get("conversation"), output)

    async def _start(
        self,
        order: Order,
        files: Sequence[request.File],
        conversation: str | None,
        output: Output | None,
    ) -> Events:
        settings = self.runtime.settings
        request.validate_request(order.tool or order.prompt or "", files, None, settings)
        attached = {os.path.realpath(os.path.expanduser(file)): os.fspath(file) for file in files}
        if conversation:
            run = await self._add_to(conversation, order, attached)
        else:
            conversation, is_row = new_conversation()
            first = replace(order, is_row=is_row)
            run = await self._submit(conversation, self._queue, first, attached)
        async with aclosing(self._follow(run, conversation, order, output)) as events:
            async for event in events:
                yield event

    async def _resume(self, conversation: str, order: Order, output: Output | None) -> Events:
        last = await self._own_latest(conversation)
        if last and last.status == "open" and not order.answers:
            run = last.id
        else:
            run = await self._add_to(conversation, order, {})
        async with aclosing(self._follow(run, conversation, order, output)) as events:
            async for event in events:
                yield event

    async def _own_latest(self, conversation: str) -> "QueuedRun | None":
        run = await self._runs.latest(conversation)
        if run and run.owner != await self._database.role():
            raise UsageError(f"Conversation {conversation} belongs to {run.owner}.")
        return run

    async def _add_to(self, conversation: str, order: Order, attached: Mapping[str, str]) -> str:
        """It stays in its queue, and files that it made here go along."""
        last = await self._own_latest(conversation)
        made: list[str] = []
        if not (last and last.status == "open"):
            made = (await Journal.load(self._database, conversation)).files
        queue = last.queue if last else self._queue
        return await self._submit(conversation, queue, order, attached, made)

    async def _submit(
        self,
        conversation: str,
        queue: str,
        order: Order,
        attached: Mapping[str, str],
        made: Sequence[str] = (),
    ) -> str:
        run = os.urandom(12).hex()
        spelled, contents = pack(run, attached, self.runtime.settings)
        if here := self._folders(conversation).named(made):
            sent = await stored(self._database, conversation)
            contents |= {name: path for name, path in here.items() if name not in sent}
        await self._runs.submit(run, conversation, queue, replace(order, files=spelled), contents)
        return run

    async def _follow(
        self, run: str, conversation: str, order: Order, output: Output | None
    ) -> Events:
        """A worker never waits for a person: it pauses the run, and answers make another."""
        yield RunStarted(conversation)
        while True:
            async with aclosing(self._events(run, conversation, order.watched)) as events:
                async for event in events:
                    yield event
            result, failure = await self._outcome(run, conversation)
            if result is None or not (result.questions and self.approve):
                break
            try:
                answers = {
                    each.call: await approval.ask(self.approve, each) for each in result.questions
                }
            except HabilisError as error:
                error.conversation = conversation
                raise
            resume = replace(order, prompt=None, tool=None, arguments=None, answers=answers)
            run = await self._add_to(conversation, resume, {})
        if result and output and result.status == "done":
            try:
                result = replace(result, output=output.read(result.answer))
            except ValueError as error:
                failure = Failure.of(OutputMismatch(f"The answer does not fit the type: {error}"))
                result = replace(result, status="failed", error=failure.message)
        if result:
            yield RunFinished(result)
        if failure:
            raised = failure.as_error()
            raised.conversation = conversation
            raise raised

    async def _events(self, run: str, conversation: str, watched: bool) -> Events:
        if not watched:
            await self._news.of(run, 2**62)
            return
        try:
            await asyncio.wait_for(self._news.of(run, 0), PATIENCE_SECONDS)
        except TimeoutError:
            yield Notice("Waiting for a worker. `habilis worker` starts one.")
        seen = 0
        while True:
            state = await self._runs.get(run)  # First, since a run's events precede its end.
            for seen, body in await self._runs.events(run, seen):  # noqa: B007, B020
                for event in decode_events(body):
                    if not isinstance(event, RunStarted | RunFinished):
                        yield await self._brought_here(event, conversation)
            if state is None or state.status != "open":
                return
            await self._news.of(run, seen)

    async def _brought_here(self, event: Event, conversation: str) -> Event:
        """A worker sends artifacts by their names."""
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
        """There is no result if the run was refused before its first step."""
        if (run := await self._runs.get(id)) is None:
            raise UsageError(f"Conversation {conversation} has been deleted.")
        failure = msgspec.json.decode(run.failure, type=Failure) if run.failure else None
        if failure and not await self._runs.has_begun(run):
            return None, failure
        result = build_result(await Journal.load(self._database, conversation))
        await self.fetch(conversation, result.artifacts)
        if failure:
            result = replace(result, status="failed", error=str(failure.as_error()), questions=())
        return result, failure

    def _folders(self, conversation: str) -> Folders:
        return Folders.of(conversation, self.runtime.home)


def _plain(answers: Mapping[str, Approval] | None) -> dict[str, Approval]:
    return {call: as_answer(said) for call, said in (answers or {}).items()}
