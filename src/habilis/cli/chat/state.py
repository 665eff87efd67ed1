"""A chat's state, and its turns."""

import dataclasses
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from habilis.api import Agent, Events
from habilis.api.agent import AgentDescription
from habilis.bots import discovery
from habilis.bots.manifest import Bot
from habilis.cli import report
from habilis.cli.options import ModelOptions, Permissions, RunLimits, agent_from, as_flags
from habilis.cli.report import on_start
from habilis.cli.terminal import EXIT_CODES
from habilis.errors import UsageError
from habilis.text import Text
from habilis.values import as_text, show_call


class Command(NamedTuple):
    """A slash command. `run` gets the rest of the line, which `argument` names if it has any."""

    run: Callable[["Chat", str], Awaitable[None]]
    summary: str
    argument: str = ""


class Chat:
    """Holds a chat's agent and conversation. Begin with `assemble` or `open`.

    `first` is the path of the bot that the user chose, and `bot` is the one that has the
    conversation now. `bots` are those to choose from: installed, shipped, or in `folder`.
    """

    agent: Agent
    bots: dict[str, Path]

    def __init__(self, models: ModelOptions, permissions: Permissions, limits: RunLimits) -> None:
        self._models, self._permissions, self._limits = models, permissions, limits
        self.conversation: str | None = None
        self.first: str | None = None
        self.bot: Bot | None = None
        self.folder: Path | None = None
        self.exit_code = 0
        self.over = self.verbose = False
        self._files: list[str] = []

    @property
    def flags(self) -> list[str]:
        """The settings as flags, for commands that the user is shown."""
        return as_flags(self._models)

    async def assemble(self, bot: str | None, conversation: str | None, model: str = "") -> None:
        """Go on with a fresh agent. If it cannot be made, the chat stays as it was."""
        models = dataclasses.replace(self._models, model=model or self._models.model)
        agent = agent_from(models, self._permissions, self._limits, bot)
        self.bot = (await agent.describe(conversation)).bot
        self.agent, self._models, self.conversation = agent, models, conversation
        first = agent.bot.path if agent.bot else None
        self.first = str(first) if first else None
        self.look_in(first.parent if first else None)

    def look_in(self, folder: Path | None) -> None:
        self.folder = folder
        beside = discovery.bots_in(folder) if folder and folder != discovery.SHIPPED else {}
        self.bots = discovery.known_bots(self.agent.runtime.home) | beside

    async def describe(self) -> AgentDescription:
        return await self.agent.describe(self.conversation)

    async def enter(self, conversation: str | None) -> None:
        """Go on with that conversation, or a new one, and with whichever bot has it."""
        self.conversation = conversation
        if self.agent.bot:
            self.bot = (await self.describe()).bot

    def greet(self) -> None:
        if self.bot and not self.conversation:
            self.tell(": ".join(filter(None, [self.bot.speaker, self.bot.intro()])))

    def tell(self, *lines: str) -> None:
        """Show the chat's own words, as against the model's."""
        shown = report.for_output()
        for line in lines:
            shown.write_line(line)

    def attach(self, paths: Iterable[str]) -> None:
        """Attach files to the next request. Raises UsageError for one that cannot be attached."""
        self._files += self.agent.runtime.attachable(list(paths))

    async def open(self, conversation: str) -> None:
        """Continue a stored conversation, with the bot that it was begun with."""
        stored = await self._models.runtime().conversations.get(conversation)
        await self.assemble(stored.bot, conversation)

    def require_conversation(self) -> str:
        if self.conversation is None:
            raise UsageError(Text("Nothing has been said in this conversation yet."))
        return self.conversation

    async def say(self, text: str) -> None:
        files, self._files = [*dict.fromkeys(self._files)], []
        self.tell(*(f"Attached {file}" for file in files))
        if self.bot and self.bot.manifest.bot:
            self.tell(f"{self.bot.speaker}:")
        await self.follow(self.agent.stream(text, files=files, conversation=self.conversation))

    async def follow(self, events: Events) -> None:
        try:
            result, code = await report.follow(on_start(events, self._began), report.for_output())
        finally:
            await self.enter(self.conversation)
        for call in result.calls if self.verbose else ():
            outcome = as_text(call.result) if call.error is None else call.error
            self.tell(f"{call.id} {show_call(call.name, call.arguments)} → {outcome}")
        self.exit_code = code or EXIT_CODES[result.status] or self.exit_code
        retry = "/retry" if self.agent.approve else None
        self.tell(*report.what_next(result, self.flags, retry), report.summary_line(result))

    def _began(self, conversation: str) -> None:
        self.conversation = conversation
