"""The function with which one bot passes the conversation to another."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from habilis import call_ids
from habilis.arguments import STRING, parameters
from habilis.bots import discovery
from habilis.bots.actions import Emit
from habilis.bots.files import ManifestError, is_set
from habilis.bots.manifest import Bot
from habilis.bots.state import new_state
from habilis.entries import BotState, HandedOver, Subject
from habilis.errors import ToolError
from habilis.gate import CallContext, Tool
from habilis.store import Journal
from habilis.text import Text
from habilis.transcript import ToolSpec
from habilis.values import as_text

if TYPE_CHECKING:
    from habilis.bots.agent import BotRegistry

MAX_HAND_OVERS = 5


def hand_over_in(journal: Journal, calls: Collection[str]) -> HandedOver | None:
    """Return the hand-over that one of `calls` has made, itself or from within a plan."""
    handed = journal.handed_over
    if handed is None or call_ids.root(handed.call) not in calls:
        return None
    outcome = journal.finished.get(handed.call)
    return handed if outcome and outcome.error is None else None


class HandOver(Tool):
    """Passes the conversation to the bot that a manifest's `emit` action names."""

    composite = True  # It only writes an entry, which is harmless to write again.

    def __init__(self, spec: ToolSpec, emit: Emit, bot: Bot, registry: "BotRegistry") -> None:
        self.spec, self.needs_approval = spec, spec.name in bot.manifest.approve
        self._emit, self._bot, self._registry = emit, bot, registry

    async def authorize(self, arguments: dict[str, Any], context: CallContext) -> None:
        await super().authorize(arguments, context)
        state = self._state(context)
        target = self._target(arguments, state)
        commands = [server.label for server in target.servers if server.entry.command]
        if commands and not self._registry.may_run_module(target, state):
            raise ToolError(
                Text(
                    "Cannot hand over: the bot {bot} would start `{command}`, and the user did "
                    "not name or install it.",
                    bot=target.name,
                    command=commands[0],
                )
            )
        if target.module and not self._registry.may_run_module(target, state):
            await context.confirm(
                self.spec.name,
                "bot_module",
                detail=target.module.source,
                subject=Subject(bot=target.name, module=str(target.module.path)),
            )

    async def run(self, arguments: dict[str, Any], context: CallContext) -> str:
        old = self._state(context)
        data = self._emit.data.fill(arguments)
        target = self._target(arguments, old)
        memory = data.get("memory")
        if is_set(data.get("merge")) and isinstance(old.memory, dict):
            memory = old.memory | (memory or {}) if isinstance(memory, dict | None) else memory
        back = str(self._bot.path) if is_set(self._bot.manifest.hand_back) else None
        state = new_state(old.first, str(target.path), memory, back, old.hand_overs + 1)
        try:
            self._registry.config(state)  # While a failure can still go back to this bot.
        except ManifestError as error:
            raise ToolError(Text("Cannot hand over: {error}", error=error)) from None
        message = as_text(data["message"]) if data.get("message") else ""
        initiate = is_set(data.get("initiate"))
        await context.journal.save(HandedOver(context.id, state, message, initiate))
        return f"Handed over to {target.name}."

    def _state(self, context: CallContext) -> BotState:
        journal = context.journal
        state, earlier = journal.bot_state, hand_over_in(journal, dict(journal.unanswered))
        if state is None:
            raise ToolError(Text("Only a bot's run can be handed over."))
        if earlier and earlier.call != context.id:
            raise ToolError(Text("Not handed over: the conversation can go to one bot at a time."))
        if state.hand_overs >= MAX_HAND_OVERS:
            raise ToolError(
                Text(
                    "Not handed over: this request has reached the limit of {max_hand_overs} "
                    "hand-overs. Tell the person what is still undone.",
                    max_hand_overs=MAX_HAND_OVERS,
                )
            )
        return state

    def _target(self, arguments: dict[str, Any], state: BotState) -> Bot:
        try:
            return self._registry.bot(self._path(arguments, state))
        except (ValueError, ManifestError) as error:
            raise ToolError(Text("Cannot hand over: {error}", error=error)) from None

    def _path(self, arguments: dict[str, Any], state: BotState) -> Path:
        name = discovery.normalize_name(str(self._emit.data.fill(arguments)["agent"]))
        agents = [*map(discovery.normalize_name, self._bot.manifest.agents)]
        declared = self._emit.fixed_target is not None or name in agents
        if agents and not declared:
            raise ValueError(
                Text("{name!r} is not one of {agents}", name=name, agents=", ".join(agents))
            )
        return self._bot.find_target(name, declared)


class HandBack(HandOver):
    """Returns the conversation to a dispatcher that has `hand_back` set."""

    def __init__(self, bot: Bot, registry: "BotRegistry") -> None:
        spec = ToolSpec(
            "hand_back",
            "Pass on a request, or the rest of one, that is another bot's job. Do your part first.",
            parameters({"request": STRING}),
        )
        emit = Emit({"agent": "dispatcher", "message": "{request}", "merge": True})
        super().__init__(spec, emit, bot, registry)

    def _path(self, arguments: dict[str, Any], state: BotState) -> Path:
        return Path(state.back or state.first)
