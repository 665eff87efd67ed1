"""A bot within one conversation, and the loop that lets it hand over."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from habilis.bots.handover import hand_over_in
from habilis.bots.manifest import Bot, Manifest
from habilis.bots.state import new_state
from habilis.entries import BotActivated, BotState, CallFinished, HandedOver, RunRequested
from habilis.errors import ModelError, OutputMismatch
from habilis.events import Notice
from habilis.gate import Gate
from habilis.loop import Loop
from habilis.models import Model
from habilis.models.remote import RemoteModel
from habilis.prompts import prompt
from habilis.runner.assembly import ReadOutput, RunConfig, notices
from habilis.store import Journal
from habilis.text import Text
from habilis.tools.discovery import announce
from habilis.transcript import Message, Reply

if TYPE_CHECKING:
    from habilis.bots.agent import BotRegistry


_FAMILIES = {"openai": r"gpt-|o\d", "anthropic": "claude-", "gemini": "gemini-"}
# The generations that SlashGPT's files name. Any other is tried, and the server decides.
_RETIRED = re.compile(r"gpt-3|gpt-4(-|$)|claude-(instant|[123])|gemini-(pro|1)")


class BotRunConfig(RunConfig):
    """One bot's model, prompt and tools. `notice` says that the manifest's model is not in use."""

    registry: "BotRegistry"
    bot: Bot
    state: BotState
    notice: str

    @property
    def state_entries(self) -> tuple[BotActivated, ...]:
        return (BotActivated(self.state),)

    def for_conversation(self, journal: Journal, *, resuming: bool = False) -> "BotRunConfig":
        """Continue with the bot that was last handed the conversation, if this one began it."""
        state, first = journal.bot_state, self.state.first
        if state is None or state.first != first:
            state = new_state(first, first)
        return self.registry.config(state if resuming else replace(state, hand_overs=0))

    def release(self) -> None:
        for config in self.registry.assembled.values():
            config.release()

    def format_prompt(self, prompt: str) -> str:
        return self.bot.format_request(prompt)

    def loop(self, gate: Gate, max_rounds: int, read_output: ReadOutput) -> Loop:
        return _BotLoop(self, gate, max_rounds, read_output)


class _BotLoop(Loop):
    """One run, whichever bots take part: they share its rounds, its budget and its result."""

    def __init__(
        self, config: BotRunConfig, gate: Gate, max_rounds: int, read_output: ReadOutput
    ) -> None:
        super().__init__(gate, config.prefix, max_rounds, read_output)
        self._activate(config)
        if any(isinstance(entry, Reply) for entry in gate.journal.entries):
            self._notice = ""  # It was given when the conversation began.

    def _activate(self, config: BotRunConfig) -> None:
        self._bot_config, self._notice, self._required = config, config.notice, config.bot.must_call
        self.switch_to(config.prefix, config.catalog)

    def pending_notices(self) -> list[Notice]:
        notice, self._notice = self._notice, ""
        return [Notice(notice)] if notice else []

    def recover(self, error: ModelError) -> bool:
        if not (
            is_unknown_model(error)
            and (config := self._bot_config.registry.fall_back(self._bot_config))
        ):
            return False
        self._activate(config)
        return True

    async def after_round(self, calls: Collection[str]) -> None:
        if (handed := hand_over_in(self.journal, calls)) and self._may_load(handed):
            await self._hand_over(handed)

    def _may_load(self, handed: HandedOver) -> bool:
        """Check again whose code the hand-over would run: the entry alone is no permission."""
        registry = self._bot_config.registry
        target = registry.bot(Path(handed.seat.path))
        if registry.may_run_module(target, self._bot_config.state):
            return True
        decided = self.journal.decided.items()
        approved = any(call == handed.call and said != "no" for (call, _), said in decided)
        starts_command = any(server.entry.command for server in target.servers)
        if starts_command or (target.module and not approved):
            self.gate.emit(Notice(f"{target.title} does not take over: its code is not approved."))
            return False
        return True

    async def _hand_over(self, handed: HandedOver) -> None:
        """Switch to the next bot. Its state and its message are saved with the round's results."""
        giver, journal = self._bot_config.bot, self.journal
        self._activate(config := self._bot_config.registry.config(handed.seat))
        journal.add(*config.state_entries)
        self.gate.emit(Notice(f"{config.bot.title} takes over."))
        opening = prompt("hand_over").format(giver=giver.name, taker=config.bot.name)
        if handed.message:
            journal.add(Message(f"{opening} It passes on: {config.format_prompt(handed.message)}"))
            offers = await config.catalog.search(handed.message)
            await announce(journal, config.catalog, offers)
            for notice in notices(config.catalog):
                self.gate.emit(notice)
        elif handed.initiate:
            journal.add(Message(f"{opening} Speak first."))
        else:
            journal.add(Message(opening))
            self.say(config.bot.intro() or f"{config.bot.title} takes over.")

    def accepts_answer(self, reply: Reply) -> bool:
        could_call = reply.usage.model_calls and self.journal.rounds < self.max_rounds
        if could_call and (name := self.required_tool()):
            mismatch = OutputMismatch(
                Text("The bot must call {name}, and the model did not.", name=name)
            )
            self.correct(mismatch, f"You must call {name} now.")
            return False
        return True

    def required_tool(self) -> str | None:
        """Name the bot's `function_call`, until it has been made for this request."""
        for entry in reversed(self.journal.entries) if self._required else ():
            if isinstance(entry, CallFinished) and entry.name == self._required:
                self._required = None
            if not self._required or isinstance(entry, RunRequested | BotActivated):
                break
        return self._required


def choose_model(manifest: Manifest, users: Model, may_differ: bool) -> tuple[Model, str]:
    """Return the model to ask, and a notice if it is not the manifest's.

    A manifest can pick among the models of the user's own provider, and nothing more: the
    endpoint and the key are always the user's.
    """
    given = manifest.model
    wanted = (
        str(given.get("model_name") or given.get("name", "")) if isinstance(given, dict) else given
    )
    name = _name_at(users.name.partition(":")[0], wanted) if may_differ else None
    model = users
    if isinstance(users, RemoteModel):
        wishes: dict[str, Any] = {"temperature": manifest.temperature}
        model = users.variant(name, wishes if manifest.temperature is not None else {})
    if not wanted or wanted in (model.name, model.name.partition(":")[2]):
        return model, ""
    return model, f"The bot asks for the model {wanted}; using your {model.name} instead."


def is_unknown_model(error: ModelError) -> bool:
    """Whether the server refused a request because it has no model of that name."""
    about_model = re.search(r"\bmodel(\b|_)", f"{error.code} {error}", re.I)
    return type(error) is ModelError and (
        error.status == 404 or (error.status in (400, 403, 410) and bool(about_model))
    )


def _name_at(provider: str, wanted: str) -> str | None:
    """Return the wanted model's name if that provider still has it."""
    name = wanted.removeprefix(f"{provider}:")
    belongs = name != wanted or (provider in _FAMILIES and re.match(_FAMILIES[provider], name))
    return name if belongs and not _RETIRED.match(name) else None
