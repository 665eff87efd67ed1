"""Past conversations: listing, reading and deleting them."""

import builtins
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from habilis.api.blocking import blocking
from habilis.entries import Entry, Question, RunEnded, RunRequested, Status
from habilis.errors import StoreError
from habilis.events import Result
from habilis.gate.results import fatal_failure
from habilis.gate.retry import IN_DOUBT, can_resume, can_retry
from habilis.loop import build_result
from habilis.runner.resources import Resources
from habilis.store import Journal, conversations
from habilis.store.conversations import ConversationSummary
from habilis.store.journal import new_conversation_id, no_such
from habilis.store.steps import call_digest
from habilis.text import Text
from habilis.transcript import Reply, ToolCall, Usage

if TYPE_CHECKING:
    from habilis.api.conversation_log import ConversationLog

__all__ = ["UPLOADS", "Conversation", "ConversationSummary", "Conversations", "ReplayedEntry"]

# An upload arrives before its conversation has an id. So it lies in `outputs/uploads/ID/`, and an
# empty file `ID.CONVERSATION` beside that folder marks each conversation that uses it.
UPLOADS = "uploads"


class ReplayedEntry(NamedTuple):
    """An entry of a journal, with the state that it led to.

    `calls` are those that a reply has just asked for, by id. `can_resume` is set only where a
    run ends.
    """

    entry: Entry
    calls: Sequence[tuple[str, ToolCall]]
    lost_requests: int
    can_resume: bool


class Conversation:
    """A conversation as it stood when it was read. Its properties describe its latest run."""

    def __init__(self, journal: Journal) -> None:
        self.id, self.journal = journal.conversation, journal

    @property
    def status(self) -> Status | Literal["unfinished"]:
        return self.journal.ended.status if self.journal.ended else "unfinished"

    @property
    def result(self) -> Result:
        return build_result(self.journal)

    @property
    def questions(self) -> Sequence[Question]:
        """What a paused run waits for."""
        return self.journal.ended.questions if self.journal.ended else ()

    @property
    def bot(self) -> str | None:
        """The manifest of the bot that the conversation was begun with."""
        return self.journal.bot_state.first if self.journal.bot_state else None

    @property
    def files(self) -> list[str]:
        """The files that all its runs were given or have made, in order."""
        return list(dict.fromkeys(self.journal.files))

    @property
    def run_count(self) -> int:
        return sum(isinstance(entry, RunRequested) for entry in self.journal.entries)

    @property
    def spent(self) -> Sequence[tuple[str, Usage]]:
        """The model and the usage of each reply."""
        return self.journal.usage

    @property
    def unanswered_requests(self) -> int:
        """How many requests to a model got no reply, and so are not in `spent`."""
        return self.journal.unanswered_requests

    @property
    def direct_call(self) -> ToolCall | None:
        """The call that the run consists of, if it has no model."""
        if not self.journal.asked.direct:
            return None
        entries = reversed(self.journal.entries)
        return next(entry for entry in entries if isinstance(entry, Reply)).calls[0]

    @property
    def is_in_doubt(self) -> bool:
        """Whether a call failed that may have taken effect, so that a repeat must be approved."""
        return bool(self.journal.unsettled)

    def next_step(self) -> Literal["resume", "repeat"] | None:
        """Say how an unfinished direct call can be tried again without asking the user.

        It cannot if it may have taken effect, or was declined.
        """
        journal = self.journal
        last = journal.calls[-1] if journal.calls and not journal.unanswered else None
        if last is None or last.error is None or can_retry(journal, last.id):
            return "resume"
        return None if last.sent or fatal_failure(last, journal) else "repeat"

    def replay(self) -> Iterator[ReplayedEntry]:
        """Yield every entry of the journal, in order."""
        state = Journal(self.journal.database)
        for entry in self.journal.entries:
            state.add(entry)
            calls = list(state.unanswered) if isinstance(entry, Reply) else ()
            resumable = isinstance(entry, RunEnded) and can_resume(state)
            yield ReplayedEntry(entry, calls, len(state.lost), resumable)


class Conversations:
    """The conversations of one home, or of one agent that keeps them in memory.

    `list_sync`, `read_sync` and `delete_sync` are the blocking forms.
    """

    def __init__(self, resources: Resources) -> None:
        self._resources, self._database = resources, resources.journals

    async def list(
        self, limit: int = 20, *, chats_only: bool = False
    ) -> builtins.list[ConversationSummary]:
        """List the latest conversations, newest first. `chats_only` leaves out direct calls."""
        return await conversations.recent(self._database, limit, chats_only=chats_only)

    async def read(self, conversation: str) -> "ConversationLog":
        """Return a conversation step by step, with its cost. Raises UsageError if there is none."""
        from habilis.api.conversation_log import read_log  # Most runs never need it.

        return await read_log(self._database, conversation)

    async def delete(self, conversation: str) -> None:
        """Delete a conversation and its files for good. The tools that it made stay.

        Files go first, so that a failed deletion can be retried.
        """
        await conversations.require(self._database, conversation)
        outputs = self._resources.outputs
        try:
            _remove(outputs / conversation)
            _release_uploads(outputs / UPLOADS, conversation)
            await conversations.delete(self._database, conversation)
            # The index has copied words from requests. The next search builds it again.
            if self._database is self._resources.toolsets.database:
                _remove(self._resources.home / "index")
        except OSError as error:
            message = Text(
                "Cannot delete all of conversation {conversation}: {error}",
                conversation=conversation,
                error=error,
            )
            raise StoreError(message) from error

    list_sync = blocking(list)
    read_sync = blocking(read)
    delete_sync = blocking(delete)

    async def find(self, conversation: str) -> Conversation | None:
        """Return where a conversation stands, or None if it has not begun."""
        journal = await Journal.find(self._database, conversation)
        return Conversation(journal) if journal else None

    async def get(self, conversation: str) -> Conversation:
        """Return where a conversation stands. Raises UsageError if there is none."""
        if found := await self.find(conversation):
            return found
        raise no_such(conversation)

    def empty(self, conversation: str) -> Conversation:
        """Return a stand-in for a conversation whose first run still waits for a worker."""
        return Conversation(Journal(self._database, conversation))

    def new_id(self) -> str:
        """Return an id for `RunRequest.new_id`."""
        return new_conversation_id()

    async def recent_prompts(self) -> builtins.list[str]:
        """List what was asked in the latest chats, oldest first."""
        return await conversations.requests(self._database)

    def link_upload(self, upload: Path, conversation: str) -> None:
        """Keep an uploaded file until every conversation that uses it is deleted."""
        upload.parent.with_suffix(f".{conversation}").touch()

    def identify(self, call: ToolCall) -> str:
        """Return a key that equal direct calls share, whatever the order of their arguments."""
        return call_digest(call, self._resources.settings.toolset)

    async def may_have_run(self, call: ToolCall, *, running: Collection[str] = ()) -> bool:
        """Whether the last equal direct call broke off after it may have acted, in any process.

        `running` are conversations that are known to be still under way.
        """
        latest = await conversations.latest_call(self._database, self.identify(call))
        if latest is None or latest[1] == "done" or latest[0] in running:
            return False
        earlier = await Journal.load(self._database, latest[0])
        succeeded = {done.id for done in earlier.finished.values() if done.error is None}
        if earlier.unsettled or succeeded & earlier.started.keys():
            return True
        return ("c1", IN_DOUBT) in earlier.noted  # It was itself a repeat, and never got through.


def _release_uploads(uploads: Path, conversation: str) -> None:
    for mark in list(uploads.glob(f"*.{conversation}")):
        if list(uploads.glob(f"{mark.stem}.*")) == [mark]:
            _remove(mark.with_suffix(""))
        mark.unlink()


def _remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
