"""A chat's state, and its turns."""

from collections.abc import Iterable, Sequence

from habilis.agent import Agent, request
from habilis.agent.runtime import Events
from habilis.cli import display
from habilis.cli.reporting import on_start
from habilis.cli.terminal import EXIT_CODES
from habilis.errors import UsageError
from habilis.store import history


class Chat:
    """`agent` may be replaced between turns. `flags` go into commands that the person is shown."""

    def __init__(self, agent: Agent, flags: Sequence[str]) -> None:
        self.agent, self.flags = agent, flags
        self.conversation: str | None = None
        self.exit_code = 0
        self.over = False
        self._files: list[str] = []

    def tell(self, *lines: str) -> None:
        """The chat's own words, as against the model's."""
        shown = display.for_output()
        for line in lines:
            shown.write_line(line)

    def attach(self, paths: Iterable[str]) -> None:
        """For the next request. Raises UsageError for a path that cannot be attached."""
        self._files += request.checked("-", paths, None, self.agent.runtime.settings).files

    async def open(self, conversation: str) -> None:
        await history.require(self.agent.runtime.database, conversation)
        self.conversation = conversation

    def require_conversation(self) -> str:
        if self.conversation is None:
            raise UsageError("Nothing has been said in this conversation yet.")
        return self.conversation

    async def say(self, text: str) -> None:
        files, self._files = [*dict.fromkeys(self._files)], []
        self.tell(*(f"Attached {file}" for file in files))
        await self.play(self.agent.stream(text, files=files, conversation=self.conversation))

    async def play(self, events: Events) -> None:
        result, code = await display.follow(on_start(events, self._enter), display.for_output())
        self.exit_code = code or EXIT_CODES[result.status] or self.exit_code
        retry = "/retry" if self.agent.approve else None
        self.tell(*display.what_next(result, self.flags, retry), display.account(result))

    def _enter(self, conversation: str) -> None:
        self.conversation = conversation
