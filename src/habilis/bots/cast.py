"""The bots that one agent plays: the one that was named, and those that it hands over to."""

from pathlib import Path
from types import ModuleType
from typing import Any

from habilis.agent import Agent, outfit
from habilis.bots import listing
from habilis.bots.actions import Action, BotFunction, Emit, Message
from habilis.bots.choosing import choose
from habilis.bots.files import Fault, blaming
from habilis.bots.handover import HandBack, HandOver
from habilis.bots.manifest import Bot
from habilis.bots.modules import ModuleFunction
from habilis.bots.role import BotRole
from habilis.bots.schemas import Function
from habilis.entries import Seat
from habilis.errors import UsageError
from habilis.gate import Tool
from habilis.loop import Prefix
from habilis.models import Model
from habilis.settings import Settings
from habilis.tools import tool
from habilis.tools.mcp import ServerConfig, apart
from habilis.transcript import ToolSpec


class Cast:
    """Each bot is loaded on first use and kept. `options` are those of `Agent`."""

    def __init__(self, home: Path, options: dict[str, Any]) -> None:
        self._home, self._options = home, options
        self._bots: dict[Path, Bot] = {}
        self._tools: dict[Path, list[Tool]] = {}
        self._agents: dict[tuple[Path, bool], Agent] = {}
        self._models: dict[Path, tuple[Model, str]] = {}

    def bot(self, path: Path) -> Bot:
        if path not in self._bots:
            self._bots[path] = Bot(path, self._home)
        return self._bots[path]

    def may_run_module(self, bot: Bot, seat: Seat) -> bool:
        """It was named, installed or shipped, or has had this conversation already."""
        seated = str(bot.path) in (seat.first, seat.path, seat.back)
        return seated or listing.is_known(bot.path, self._home)

    def agent_options(self, bot: Bot, hands_back: bool = False) -> dict[str, Any]:
        """This runs the bot's module."""
        if bot.path not in self._tools:
            with blaming(bot.path, "module"):
                module = bot.module.load() if bot.module else None
            self._tools[bot.path] = [self._tool(bot, f, module) for f in bot.functions.values()]
        given, toolset = self._options, bot.manifest.library
        tools = [*self._tools[bot.path], *given.get("tools", ())]
        library = bool(toolset) and given.get("library", True)
        servers = self._servers(bot)
        searches = library or servers or given.get("sources")
        chains = searches or any(not isinstance(t, HandOver) for t in tools)
        one_call = bot.must_call or bot.ends_on_result
        if hands_back and "hand_back" not in bot.functions:
            tools.append(HandBack(bot, self))
        return given | {
            "tools": tools,
            "mcp_servers": servers,
            "library": library,
            "toolset": toolset or given.get("toolset"),
            "plans": given.get("plans", not one_call) and bool(chains),
        }

    def keep(self, bot: Bot, agent: Agent) -> None:
        self._agents[bot.path, False] = agent

    def role(self, seat: Seat) -> BotRole:
        bot = self.bot(Path(seat.path))
        key = bot.path, seat.back is not None
        if key not in self._agents:
            self._agents[key] = Agent(**self.agent_options(bot, key[1]))
        agent = self._agents[key]
        if bot.path not in self._models:
            may_differ = self._options.get("model") is None
            self._models[bot.path] = choose(bot.manifest, agent.model, may_differ)
        model, notice = self._models[bot.path]
        duty = f"Respond to each request by calling {bot.must_call}." if bot.must_call else ""
        parts = [bot.prompt(seat.now, seat.seed, seat.memory), duty, agent.prefix.system]
        prefix = Prefix(model, "\n\n".join(filter(None, parts)), agent.prefix.tools)
        return BotRole(agent.catalog, prefix, agent.runtime.settings, self, bot, seat, notice)

    def fall_back(self, role: BotRole) -> BotRole | None:
        """The same role on the user's model, or None if it has that already."""
        users = self._agents[role.bot.path, role.seat.back is not None].model
        if role.prefix.model.name == users.name:
            return None
        self._models[role.bot.path] = choose(role.bot.manifest, users, may_differ=False)
        return self.role(role.seat)

    def _servers(self, bot: Bot) -> list[ServerConfig]:
        """A bot is someone else's prompt, so it does not get the servers in the settings."""
        given = outfit.server_configs(self._options.get("mcp_servers"), Settings(str(self._home)))
        with blaming(bot.path, "mcpServers"):
            return apart([*given, *bot.servers])

    def _tool(self, bot: Bot, function: Function, module: ModuleType | None) -> Tool:
        schema = function.parameters or {"type": "object", "properties": {}}
        spec = ToolSpec(function.name, function.description, schema)
        asks = function.name in bot.manifest.approve
        if function.name not in bot.actions:
            return _from_module(bot, function, spec, getattr(module, function.name, None))
        action: Action | Emit = bot.actions[function.name] or Message("Success")
        if isinstance(action, Emit):
            return HandOver(spec, action, bot, self)
        return BotFunction(spec, action, asks, bot.ends_on_result)


def _from_module(bot: Bot, function: Function, spec: ToolSpec, found: Any) -> Tool:
    if not callable(found):
        raise Fault(bot.path, "module", f"it has no function named {function.name}")
    action = ModuleFunction(found, function.parameters is None, bot.manifest.result_form)
    if function.parameters is None:
        try:
            hinted = tool(action.tool.function, name=function.name).spec
        except UsageError as error:
            raise Fault(bot.path, "module", str(error)) from None
        spec = ToolSpec(spec.name, spec.description or hinted.description, hinted.parameters)
    asks = function.name in bot.manifest.approve or action.tool.needs_approval
    made = BotFunction(spec, action, asks, bot.ends_on_result)
    made.read_only = action.tool.read_only
    return made
