"""A bot within one conversation, and the loop that lets it hand over."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from habilis.api.assembly import ReadOutput, RunConfig, notices
from habilis.bots.handover import transfer_in
from habilis.bots.manifest import Bot, Manifest
from habilis.entries import BotActivated, BotState, CallFinished, HandedOver, RunRequested
from habilis.errors import ModelError, OutputMismatch
from habilis.events import Notice
from habilis.gate import Gate
from habilis.loop import Loop
from habilis.models import Model
from habilis.models.remote import RemoteModel
from habilis.prompts import prompt
from habilis.tools.discovery import announce
from habilis.transcript import Message, Reply

if TYPE_CHECKING:
    from habilis.bots.agent import BotRegistry


_FAMILIES = {"openai": r"gpt-|o\d", "anthropic": "claude-", "gemini": "gemini-"}
# The generations that SlashGPT's files name. Any other is tried, and the server decides.
_RETIRED = re.compile(r"gpt-3|gpt-4(-|$)|claude-(instant|[123])|gemini-(pro|1)")


@dataclass
class BotRunConfig(RunConfig):
    """`notice` says that the manifest's model is not the one in use."""

    cast: "BotRegistry"
    bot: Bot
    seat: BotState
    notice: str

    @property
    def notes(self) -> tuple[BotActivated, ...]:
        return (BotActivated(self.seat),)

    def worded(self, request: str) -> str:
        return self.bot.format_request(request)

    def loop(self, gate: Gate, max_rounds: int, read_output: ReadOutput) -> Loop:
        return _BotLoop(self, gate, max_rounds, read_output)


class _BotLoop(Loop):
    """One run, whichever bots take part: they share its rounds, its budget and its result."""

    def __init__(
        self, role: BotRunConfig, gate: Gate, max_rounds: int, read_output: ReadOutput
    ) -> None:
        super().__init__(gate, role.prefix, max_rounds, read_output)
        self._take(role)
        if any(isinstance(each, Reply) for each in gate.journal.entries):
            self._notice = ""  # It was given when the conversation began.

    def _take(self, role: BotRunConfig) -> None:
        self._role, self._notice, self._owed = role, role.notice, role.bot.must_call
        self.switch_to(role.prefix, role.catalog)

    def pending_notices(self) -> list[Notice]:
        notice, self._notice = self._notice, ""
        return [Notice(notice)] if notice else []

    def recover(self, error: ModelError) -> bool:
        if not (is_unknown_model(error) and (role := self._role.cast.fall_back(self._role))):
            return False
        self._take(role)
        return True

    async def after_round(self, calls: Collection[str]) -> None:
        if (transfer := transfer_in(self.journal, calls)) and self._may_load(transfer):
            await self._hand_over(transfer)

    def _may_load(self, transfer: HandedOver) -> bool:
        """Check again whose code the hand-over would run: the entry alone is no permission."""
        cast = self._role.cast
        target = cast.bot(Path(transfer.seat.path))
        if cast.may_run_module(target, self._role.seat):
            return True
        decided = self.journal.decided.items()
        approved = any(call == transfer.call and said != "no" for (call, _), said in decided)
        starts_command = any(server.entry.command for server in target.servers)
        if starts_command or (target.module and not approved):
            self.gate.emit(Notice(f"{target.title} does not take over: its code is not approved."))
            return False
        return True

    async def _hand_over(self, transfer: HandedOver) -> None:
        """The seat and the message are added with the round's results, and saved with them."""
        giver, journal = self._role.bot, self.journal
        self._take(role := self._role.cast.role(transfer.seat))
        journal.add(*role.notes)
        self.gate.emit(Notice(f"{role.bot.title} takes over."))
        opening = prompt("hand_over").format(giver=giver.name, taker=role.bot.name)
        if transfer.message:
            journal.add(Message(f"{opening} It passes on: {role.worded(transfer.message)}"))
            offers = await role.catalog.search(transfer.message)
            await announce(journal, role.catalog, offers)
            for notice in notices(role.catalog):
                self.gate.emit(notice)
        elif transfer.initiate:
            journal.add(Message(f"{opening} Speak first."))
        else:
            journal.add(Message(opening))
            self.say(role.bot.intro() or f"{role.bot.title} takes over.")

    def accepts_answer(self, reply: Reply) -> bool:
        could_call = reply.usage.model_calls and self.journal.rounds < self.max_rounds
        if could_call and (name := self.required_tool()):
            mismatch = OutputMismatch(f"The bot must call {name}, and the model did not.")
            self.correct(mismatch, f"You must call {name} now.")
            return False
        return True

    def required_tool(self) -> str | None:
        """The bot's `function_call`, until it has been made for this request."""
        for entry in reversed(self.journal.entries) if self._owed else ():
            if isinstance(entry, CallFinished) and entry.name == self._owed:
                self._owed = None
            if not self._owed or isinstance(entry, RunRequested | BotActivated):
                break
        return self._owed


def choose(manifest: Manifest, users: Model, may_differ: bool) -> tuple[Model, str]:
    """The model to ask, and a notice if it is not the manifest's.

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
    about_model = re.search(r"\bmodel(\b|_)", f"{error.code} {error}", re.I)
    return type(error) is ModelError and (
        error.status == 404 or (error.status in (400, 403, 410) and bool(about_model))
    )


def _name_at(provider: str, wanted: str) -> str | None:
    name = wanted.removeprefix(f"{provider}:")
    belongs = name != wanted or (provider in _FAMILIES and re.match(_FAMILIES[provider], name))
    return name if belongs and not _RETIRED.match(name) else None
