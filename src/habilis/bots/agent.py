"""The bots of one agent: the one that was named, and those that it hands over to."""

from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec.structs import replace

from habilis.bots import discovery
from habilis.bots.actions import Action, BotFunction, Emit, MessageAction
from habilis.bots.files import ManifestError, located_errors
from habilis.bots.functions import Function, ModuleFunction
from habilis.bots.handover import HandBack, HandOver
from habilis.bots.manifest import Bot
from habilis.bots.run_config import BotRunConfig, choose_model
from habilis.bots.state import new_state
from habilis.entries import BotState
from habilis.errors import UsageError
from habilis.gate import Tool
from habilis.loop import PromptConfig
from habilis.models import Model
from habilis.runner.assembly import AgentConfig, RunConfig, assemble, server_configs
from habilis.runner.resources import Resources
from habilis.text import Text, message_of
from habilis.tools import tool
from habilis.tools.mcp import ServerConfig, with_distinct_prefixes
from habilis.transcript import ToolSpec


def load_bot(path: Path, agent: AgentConfig, resources: Resources) -> BotRunConfig:
    """Load a bot, which runs its module, and return the configuration for a new conversation."""
    return BotRegistry(agent, resources).config(new_state(str(path), str(path)))


class BotRegistry:
    """Loads each bot on first use, and keeps it. `agent` is what the program adds to every bot."""

    def __init__(self, agent: AgentConfig, resources: Resources) -> None:
        self._agent, self._resources = agent, resources
        self._bots: dict[Path, Bot] = {}
        self._tools: dict[Path, list[Tool]] = {}
        self.assembled: dict[tuple[Path, bool], RunConfig] = {}
        self._models: dict[Path, tuple[Model, str]] = {}

    def bot(self, path: Path) -> Bot:
        if path not in self._bots:
            self._bots[path] = Bot(path, self._resources.user_home)
        return self._bots[path]

    def may_run_module(self, bot: Bot, state: BotState) -> bool:
        """Whether a bot was named, installed or shipped, or has had this conversation already."""
        took_part = str(bot.path) in (state.first, state.path, state.back)
        return took_part or discovery.is_known(bot.path, self._resources.user_home)

    def config(self, state: BotState) -> BotRunConfig:
        """Return the model, prompt and tools of the bot that has the conversation in that state."""
        bot = self.bot(Path(state.path))
        key = bot.path, state.back is not None
        if key not in self.assembled:
            self.assembled[key] = self._assemble(bot, hands_back=key[1])
        base = self.assembled[key]
        if bot.path not in self._models:
            may_differ = self._resources.models.choice.model is None
            self._models[bot.path] = choose_model(bot.manifest, base.prefix.model, may_differ)
        model, notice = self._models[bot.path]
        duty = f"Respond to each request by calling {bot.must_call}." if bot.must_call else ""
        parts = [bot.prompt(state.now, state.seed, state.memory), duty, base.prefix.system]
        prefix = PromptConfig(model, "\n\n".join(filter(None, parts)), base.prefix.tools)
        return BotRunConfig(base.catalog, prefix, base.resources, self, bot, state, notice)

    def fall_back(self, config: BotRunConfig) -> BotRunConfig | None:
        """Return the same bot on the user's model, or None if it has that already."""
        users = self._resources.models.configured
        if config.prefix.model.name == users.name:
            return None
        self._models[config.bot.path] = choose_model(config.bot.manifest, users, may_differ=False)
        return self.config(config.state)

    def _assemble(self, bot: Bot, *, hands_back: bool) -> RunConfig:
        """Join a bot's tools with the program's. This runs the bot's module."""
        if bot.path not in self._tools:
            with located_errors(bot.path, "module"):
                module = bot.module.load() if bot.module else None
            self._tools[bot.path] = [self._tool(bot, f, module) for f in bot.functions.values()]
        agent, toolset = self._agent, bot.manifest.library
        tools = [*self._tools[bot.path], *agent.tools]
        library = bool(toolset) and agent.library
        servers = self._servers(bot)
        searches = library or servers or agent.sources
        chains = searches or any(not isinstance(own, HandOver) for own in tools)
        one_call = bot.must_call or bot.ends_on_result
        plans = bool(chains) and (not one_call if agent.plans is None else agent.plans)
        if hands_back and "hand_back" not in bot.functions:
            tools.append(HandBack(bot, self))
        return assemble(
            replace(agent, tools=tools, mcp_servers=servers, library=library, plans=plans),
            self._resources.in_toolset(toolset) if toolset else self._resources,
        )

    def _servers(self, bot: Bot) -> list[ServerConfig]:
        """List a bot's servers. It is someone else's prompt, so it gets none from the settings."""
        given = server_configs(self._agent.mcp_servers or [], self._resources)
        with located_errors(bot.path, "mcpServers"):
            return with_distinct_prefixes([*given, *bot.servers])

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
        raise ManifestError(
            bot.path, "module", Text("it has no function named {function}", function=function.name)
        )
    action = ModuleFunction(found, function.parameters is None, bot.manifest.result_form)
    if function.parameters is None:
        try:
            hinted = tool(action.tool.function, name=function.name).spec
        except UsageError as error:
            raise ManifestError(bot.path, "module", message_of(error)) from None
        spec = ToolSpec(spec.name, spec.description or hinted.description, hinted.parameters)
    asks = function.name in bot.manifest.approve or action.tool.needs_approval
    made = BotFunction(spec, action, asks, bot.ends_on_result)
    made.read_only = action.tool.read_only
    return made
