"""The function with which one bot passes the conversation to another."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from habilis import call_ids
from habilis.bots import discovery
from habilis.bots.actions import Emit
from habilis.bots.files import ManifestError, is_set
from habilis.bots.manifest import Bot
from habilis.bots.state import new_seat
from habilis.entries import BotState, HandedOver, Subject
from habilis.errors import ToolError
from habilis.gate import CallContext, Tool
from habilis.store import Journal
from habilis.tools.discovery import STRING, parameters
from habilis.transcript import ToolSpec
from habilis.values import as_text

if TYPE_CHECKING:
    from habilis.bots.agent import BotRegistry

MAX_HAND_OVERS = 5


def transfer_in(journal: Journal, calls: Collection[str]) -> HandedOver | None:
    """The hand-over that one of `calls` has made, itself or from within a plan."""
    transfer = journal.handed_over
    if transfer is None or call_ids.root(transfer.call) not in calls:
        return None
    outcome = journal.finished.get(transfer.call)
    return transfer if outcome and outcome.error is None else None


class HandOver(Tool):
    composite = True  # It only writes an entry, which is harmless to write again.

    def __init__(self, spec: ToolSpec, emit: Emit, bot: Bot, cast: "BotRegistry") -> None:
        self.spec, self.needs_approval = spec, spec.name in bot.manifest.approve
        self._emit, self._bot, self._cast = emit, bot, cast

    async def authorize(self, arguments: dict[str, Any], context: CallContext) -> None:
        await super().authorize(arguments, context)
        seat = self._seat(context)
        target = self._target(arguments, seat)
        commands = [each.label for each in target.servers if each.entry.command]
        if commands and not self._cast.may_run_module(target, seat):
            raise ToolError(
                f"Cannot hand over: the bot {target.name} would start `{commands[0]}`, and the "
                "person did not name or install it."
            )
        if target.module and not self._cast.may_run_module(target, seat):
            text = (
                f"The bot {target.name}, which you did not name or install, runs "
                f"{target.module.path} with your full rights. Hand over to it?"
            )
            await context.confirm(
                self.spec.name,
                text,
                target.module.source,
                kind="bot_module",
                subject=Subject(bot=target.name, module=str(target.module.path)),
            )

    async def run(self, arguments: dict[str, Any], context: CallContext) -> str:
        old, data = self._seat(context), self._emit.data.fill(arguments)
        target, memory = self._target(arguments, old), data.get("memory")
        if is_set(data.get("merge")) and isinstance(old.memory, dict):
            memory = old.memory | (memory or {}) if isinstance(memory, dict | None) else memory
        back = str(self._bot.path) if is_set(self._bot.manifest.hand_back) else None
        seat = new_seat(old.first, str(target.path), memory, back, old.hand_overs + 1)
        try:
            self._cast.role(seat)  # While a failure can still go back to this bot.
        except ManifestError as fault:
            raise ToolError(f"Cannot hand over: {fault}") from None
        message = as_text(data["message"]) if data.get("message") else ""
        initiate = is_set(data.get("initiate"))
        await context.journal.save(HandedOver(context.id, seat, message, initiate))
        return f"Handed over to {target.name}."

    def _seat(self, context: CallContext) -> BotState:
        journal = context.journal
        seat, earlier = journal.seat, transfer_in(journal, dict(journal.unanswered))
        if seat is None:
            raise ToolError("Only a bot's run can be handed over.")
        if earlier and earlier.call != context.id:
            raise ToolError("Not handed over: the conversation can go to one bot at a time.")
        if seat.hand_overs >= MAX_HAND_OVERS:
            raise ToolError(
                f"Not handed over: this request has reached the limit of {MAX_HAND_OVERS} "
                "hand-overs. Tell the person what is still undone."
            )
        return seat

    def _target(self, arguments: dict[str, Any], seat: BotState) -> Bot:
        try:
            return self._cast.bot(self._path(arguments, seat))
        except (ValueError, ManifestError) as error:
            raise ToolError(f"Cannot hand over: {error}") from None

    def _path(self, arguments: dict[str, Any], seat: BotState) -> Path:
        name = discovery.normal(str(self._emit.data.fill(arguments)["agent"]))
        agents = [*map(discovery.normal, self._bot.manifest.agents)]
        declared = self._emit.fixed_target is not None or name in agents
        if agents and not declared:
            raise ValueError(f"{name!r} is not one of {', '.join(agents)}")
        return self._bot.find_target(name, declared)


class HandBack(HandOver):
    """What a dispatcher with `hand_back` adds to the bots that it hands to."""

    def __init__(self, bot: Bot, cast: "BotRegistry") -> None:
        spec = ToolSpec(
            "hand_back",
            "Pass on a request, or the rest of one, that is another bot's job. Do your part first.",
            parameters({"request": STRING}),
        )
        emit = Emit({"agent": "dispatcher", "message": "{request}", "merge": True})
        super().__init__(spec, emit, bot, cast)

    def _path(self, arguments: dict[str, Any], seat: BotState) -> Path:
        return Path(seat.back or seat.first)
