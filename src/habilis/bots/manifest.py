"""Load and check a whole manifest, without running any of its code."""

import json
import random
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import msgspec

from habilis.bots import discovery
from habilis.bots.actions import Action, Emit, read_action
from habilis.bots.files import BotFolder, ManifestError, is_set, located_errors, read_text
from habilis.bots.functions import BotModule, Function, read_functions
from habilis.text import Text
from habilis.tools.mcp import from_manifest

MAX_PLACEHOLDERS = 100
MAX_ENTRIES = 500
Lines = str | list[str]
_PLACEHOLDER = re.compile(r"\{(now|resource|agents|memory|random)\}")
_SOURCES = {"random": "list", "resource": "resource", "agents": "agents"}


class Manifest(msgspec.Struct):
    """The keys that Habilis uses. Others are ignored."""

    title: str = ""
    description: str = ""
    bot: str = ""
    you: str = ""
    intro: Lines = []
    prompt: Lines = ""
    resource: str = ""
    choices: list[str | int] = msgspec.field(default=[], name="list")
    form: str = ""
    result_form: str = ""
    functions: str | list[Any] | None = None
    actions: Annotated[dict[str, Any], msgspec.Meta(max_length=MAX_ENTRIES)] = {}
    module: str = ""
    function_call: str | dict[str, str] = ""
    skip_function_result: Any = False
    agents: Annotated[list[str], msgspec.Meta(max_length=MAX_ENTRIES)] = []
    hand_back: Any = False
    model: str | dict[str, Any] = ""
    temperature: Annotated[float, msgspec.Meta(ge=0)] | None = None
    library: Annotated[str, msgspec.Meta(pattern=r"^[\w-]{1,64}\Z")] | None = None
    approve: list[str] = []
    mcp_servers: dict[str, Any] = msgspec.field(default={}, name="mcpServers")


class Bot:
    """A checked manifest with its files, functions and actions. Raises ManifestError.

    `warnings` are problems that do not stop it from running.
    """

    def __init__(self, path: Path, home: Path) -> None:
        self.path, self._home = path, home
        self.name = discovery.name_of(path)
        self.keys = discovery.read_keys(path)
        if refusal := discovery.unsupported(path, self.keys):
            raise refusal
        with located_errors(path):
            self.manifest = manifest = msgspec.convert(self.keys, Manifest, strict=False)
        self.title = manifest.title or self.name
        self.speaker = manifest.bot or self.title
        self.samples = discovery.samples_in(self.keys)
        self.ends_on_result = is_set(manifest.skip_function_result)
        self.warnings: list[ManifestError] = []
        folder = BotFolder(path, home)
        with located_errors(path, "resource"):
            self._resource = read_text(folder.file(manifest.resource)) if manifest.resource else ""
        with located_errors(path, "module"):
            self.module = BotModule(folder.file(manifest.module)) if manifest.module else None
        with located_errors(path, "mcpServers"):
            self.servers = from_manifest(manifest.mcp_servers, path.parent)
        self._agents = self._read_agents()
        self.functions = self._read_functions(folder)
        self.actions = self._read_actions(folder)
        self.must_call = self._read_function_call()
        self._require_functions("approve", manifest.approve)
        self._check_prompt()

    def prompt(self, now: str, seed: int, memory: Any) -> str:
        """Fill in the prompt, in one pass so that placeholders in a resource or memory stay."""
        choices = random.Random(seed).sample(self.manifest.choices, len(self.manifest.choices))
        values = {"now": now, "resource": self._resource, "agents": self._agents}
        values["memory"] = json.dumps({} if memory is None else memory, ensure_ascii=False)

        def value(match: re.Match[str]) -> str:
            if match[1] != "random":
                return values[match[1]] or match[0]
            choices[:] = choices[1:] + choices[:1]
            return str(choices[0]) if choices else match[0]

        return _PLACEHOLDER.sub(value, "\n".join(_lines(self.manifest.prompt)))

    def intro(self) -> str:
        """Pick one of the bot's greetings."""
        return random.choice(_lines(self.manifest.intro) or [""])

    def format_request(self, question: str) -> str:
        """Wrap the user's request in the manifest's `form`."""
        return (self.manifest.form or "{question}").replace("{question}", question)

    def find_target(self, name: str, declared: bool = True) -> Path:
        """Find a bot beside this one or, if the manifest names it itself, an installed one."""
        name = discovery.normalize_name(name)
        parent = self.path.parent
        beside = discovery.bots_in(parent).get(name)
        if beside and discovery.resolve_links(beside).parent == parent:
            return discovery.resolve_links(beside)
        if declared and (known := discovery.known_bots(self._home).get(name)):
            return discovery.resolve_links(known)
        raise ValueError(
            Text("there is no bot named {name!r} in {parent}", name=name, parent=parent)
        )

    def warn(self, key: str, cause: Text | str) -> None:
        self.warnings.append(ManifestError(self.path, key, cause))

    def _read_agents(self) -> str:
        """Describe the bots in `agents`, for the prompt."""
        with located_errors(self.path, "agents"):
            found = [
                discovery.summarize(self.find_target(name), name) for name in self.manifest.agents
            ]
        for error in filter(None, (agent.error for agent in found)):
            self.warn("agents", error)
        return "\n".join(f"{agent.name}: {agent.description or agent.title}" for agent in found)

    def _read_functions(self, folder: BotFolder) -> dict[str, Function]:
        given = self.manifest.functions
        if given is None:
            given = self.module.public_functions if self.module else []
        return read_functions(given, self.manifest.agents, folder, self.path, self.warn)

    def _read_actions(self, folder: BotFolder) -> dict[str, Action | Emit | None]:
        """Map functions to actions, leaving out those that the module implements."""
        actions = {}
        for name, given in self.manifest.actions.items():
            with located_errors(self.path, f"actions.{name}"):
                actions[name] = action = read_action(given, folder)
            self._check_action(name, action)
        for name in self.functions:
            if name not in actions and not self.module:
                actions[name] = None
                self.warn(
                    "functions", Text("{name} has no action, so it only answers Success", name=name)
                )
            elif name not in actions and self.module and not self.module.may_define(name):
                raise ManifestError(
                    self.path,
                    "module",
                    Text(
                        "{module} does not define {name}", module=self.module.path.name, name=name
                    ),
                )
        return actions

    def _check_action(self, name: str, action: Action | Emit | None) -> None:
        key = f"actions.{name}"
        if name not in self.functions:
            self.warn(key, Text("no function has this name"))
        elif action is None:
            self.warn(key, Text("it has no type, so it only answers Success"))
        else:
            declared = (self.functions[name].parameters or {}).get("properties", {})
            for field in dict.fromkeys(used for used in action.names if used not in declared):
                self.warn(
                    key, Text("{{{field}}} is not one of the function's parameters", field=field)
                )
        if isinstance(action, Emit) and action.fixed_target is not None:
            with located_errors(self.path, f"{key}.emit_data.agent"):
                if error := discovery.summarize(self.find_target(action.fixed_target)).error:
                    self.warn(f"{key}.emit_data.agent", error)

    def _read_function_call(self) -> str | None:
        given = self.manifest.function_call
        name = given.get("name", "") if isinstance(given, dict) else given
        if name in ("", "auto"):
            return None
        self._require_functions("function_call", [name])
        return name

    def _require_functions(self, key: str, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.functions:
                raise ManifestError(
                    self.path, key, Text("the bot has no function named {name!r}", name=name)
                )

    def _check_prompt(self) -> None:
        used = _PLACEHOLDER.findall("\n".join(_lines(self.manifest.prompt)))
        if len(used) > MAX_PLACEHOLDERS:
            raise ManifestError(
                self.path,
                "prompt",
                Text(
                    "it has more than {max_placeholders} placeholders",
                    max_placeholders=MAX_PLACEHOLDERS,
                ),
            )
        for placeholder, key in _SOURCES.items():
            if placeholder in used and not self.keys.get(key):
                self.warn(
                    "prompt",
                    Text(
                        "{{{placeholder}}} stays as it is, since there is no {key}",
                        placeholder=placeholder,
                        key=key,
                    ),
                )
        if self.manifest.form and "{question}" not in self.manifest.form:
            raise ManifestError(
                self.path, "form", Text("without {{question}}, the request would be lost")
            )


def _lines(given: Lines) -> list[str]:
    return [given] if isinstance(given, str) else given
