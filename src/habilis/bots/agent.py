"""The bots that one agent plays: the one that was named, and those that it hands over to."""

import os
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec.structs import replace

from habilis.api import Agent, assembly
from habilis.bots import discovery
from habilis.bots.actions import Action, BotFunction, Emit, MessageAction
from habilis.bots.discovery import find_bot
from habilis.bots.files import ManifestError, located_errors
from habilis.bots.functions import Function, ModuleFunction
from habilis.bots.handover import HandBack, HandOver
from habilis.bots.manifest import Bot
from habilis.bots.run_config import BotRunConfig, choose
from habilis.bots.state import new_seat
from habilis.entries import BotState
from habilis.errors import UsageError
from habilis.gate import Tool
from habilis.loop import PromptConfig
from habilis.models import Model
from habilis.settings import Settings, load_settings
from habilis.store import Journal
from habilis.tools import tool
from habilis.tools.mcp import ServerConfig, apart
from habilis.transcript import ToolSpec


class BotRegistry:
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

    def may_run_module(self, bot: Bot, seat: BotState) -> bool:
        """It was named, installed or shipped, or has had this conversation already."""
        seated = str(bot.path) in (seat.first, seat.path, seat.back)
        return seated or discovery.is_known(bot.path, self._home)

    def agent_options(self, bot: Bot, hands_back: bool = False) -> dict[str, Any]:
        """This runs the bot's module."""
        if bot.path not in self._tools:
            with located_errors(bot.path, "module"):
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

    def role(self, seat: BotState) -> BotRunConfig:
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
        prefix = PromptConfig(model, "\n\n".join(filter(None, parts)), agent.prefix.tools)
        return BotRunConfig(agent.catalog, prefix, agent.runtime.settings, self, bot, seat, notice)

    def fall_back(self, role: BotRunConfig) -> BotRunConfig | None:
        """The same role on the user's model, or None if it has that already."""
        users = self._agents[role.bot.path, role.seat.back is not None].model
        if role.prefix.model.name == users.name:
            return None
        self._models[role.bot.path] = choose(role.bot.manifest, users, may_differ=False)
        return self.role(role.seat)

    def _servers(self, bot: Bot) -> list[ServerConfig]:
        """A bot is someone else's prompt, so it does not get the servers in the settings."""
        given = assembly.server_configs(self._options.get("mcp_servers"), Settings(str(self._home)))
        with located_errors(bot.path, "mcpServers"):
            return apart([*given, *bot.servers])

    def _tool(self, bot: Bot, function: Function, module: ModuleType | None) -> Tool:
        schema = function.parameters or {"type": "object", "properties": {}}
        spec = ToolSpec(function.name, function.description, schema)
        asks = function.name in bot.manifest.approve
        if function.name not in bot.actions:
            return _from_module(bot, function, spec, getattr(module, function.name, None))
        action: Action | Emit = bot.actions[function.name] or MessageAction("Success")
        if isinstance(action, Emit):
            return HandOver(spec, action, bot, self)
        return BotFunction(spec, action, asks, bot.ends_on_result)


def _from_module(bot: Bot, function: Function, spec: ToolSpec, found: Any) -> Tool:
    if not callable(found):
        raise ManifestError(bot.path, "module", f"it has no function named {function.name}")
    action = ModuleFunction(found, function.parameters is None, bot.manifest.result_form)
    if function.parameters is None:
        try:
            hinted = tool(action.tool.function, name=function.name).spec
        except UsageError as error:
            raise ManifestError(bot.path, "module", str(error)) from None
        spec = ToolSpec(spec.name, spec.description or hinted.description, hinted.parameters)
    asks = function.name in bot.manifest.approve or action.tool.needs_approval
    made = BotFunction(spec, action, asks, bot.ends_on_result)
    made.read_only = action.tool.read_only
    return made


class BotAgent(Agent):
    """A conversation that `bot` began stays with the bot that it was last handed to."""

    def __init__(self, bot: str | os.PathLike[str], **options: Any) -> None:
        home = Path(load_settings(home=options.get("home")).home)
        self._given = options | {"tools": list(options.get("tools", ()))}
        self._cast = BotRegistry(home, self._given)
        self.bot = self._cast.bot(find_bot(bot, home))
        super().__init__(**self._cast.agent_options(self.bot))
        self._cast.keep(self.bot, self)

    def role_in(self, journal: Journal, resuming: bool = False) -> BotRunConfig:
        seat, path = journal.seat, str(self.bot.path)
        if seat is None or seat.first != path:
            seat = new_seat(path, path)
        return self._cast.role(seat if resuming else replace(seat, hand_overs=0))

    def _rebuilt(self, toolset: str, bot: str | None) -> "BotAgent":
        return BotAgent(self.bot.path, **self._given | {"toolset": toolset})
