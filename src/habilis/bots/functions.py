"""Read a manifest's `functions` as schemas, and run those that its Python `module` implements."""

import ast
import hashlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec

from habilis import call_ids
from habilis.arguments import ArgumentValidator
from habilis.bots.actions import Action
from habilis.bots.files import BotFolder, located_errors, read_data, read_text
from habilis.constants import BUILT_INS
from habilis.errors import ToolError
from habilis.gate import CallContext
from habilis.text import Text
from habilis.tools.functions import NAME, FunctionTool
from habilis.values import as_text


class Function(msgspec.Struct):
    """An entry of `functions`. Without `parameters` it takes none, or the module function's."""

    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None


def read_functions(
    given: str | list[Any],
    agents: Sequence[str],
    folder: BotFolder,
    manifest: Path,
    warn: Callable[[str, str], None],
) -> dict[str, Function]:
    """Parse and check `functions`, a list or the path of one. Raises ManifestError."""
    with located_errors(
        manifest, f"functions ({given})" if isinstance(given, str) else "functions"
    ):
        listed = read_data(folder.file(given)) if isinstance(given, str) else given
        entries = msgspec.convert(listed, list[str | Function])
    functions: dict[str, Function] = {}
    for entry in entries:
        function = Function(entry) if isinstance(entry, str) else entry
        key = f"functions.{function.name}"
        with located_errors(manifest, key):
            if not NAME.fullmatch(function.name):
                raise ValueError(
                    Text("models take a name of at most 64 ASCII letters, digits, _ or -")
                )
            if function.name in functions or function.name in BUILT_INS:
                raise ValueError(Text("another function, or a built-in tool, has this name"))
            if function.parameters is not None:
                for name in _normalize_schema(function, function.parameters, agents):
                    warn(key, f"{name} is required but is no parameter, so it is not asked for")
        functions[function.name] = function
    return functions


def _normalize_schema(
    function: Function, schema: dict[str, Any], agents: Sequence[str]
) -> list[str]:
    """Check and complete a schema in place.

    Required names that are no parameters are dropped and returned, since no model could know to
    give them. SlashGPT checks none.
    """
    if schema.setdefault("type", "object") != "object":
        raise ValueError(Text("the type of its parameters must be object"))
    try:
        ArgumentValidator(schema)
    except ToolError as error:
        reason = str(error.__cause__).partition("\n")[0]
        raise ValueError(
            Text("its parameters are not a valid JSON Schema: {reason}", reason=reason)
        ) from None
    properties = schema.setdefault("properties", {})
    if agents and function.name == "categorize" and isinstance(properties.get("category"), dict):
        properties["category"]["enum"] = list(agents)
    unknown = [name for name in schema.get("required", ()) if name not in properties]
    if unknown:
        schema["required"] = [name for name in schema["required"] if name in properties]
    return unknown


class BotModule:
    """A bot's Python file, parsed at once and run only by `load`. Both raise ValueError."""

    def __init__(self, path: Path) -> None:
        self.path, self.source = path, read_text(path)
        try:
            self._syntax = ast.parse(self.source, path)
        except SyntaxError as error:
            raise ValueError(
                Text(
                    "{file}, line {line}: {problem}",
                    file=path.name,
                    line=error.lineno,
                    problem=error.msg,
                )
            ) from None
        except (RecursionError, MemoryError):
            raise ValueError(Text("{file} nests too deeply", file=path.name)) from None

    @property
    def public_functions(self) -> list[str]:
        kinds = ast.FunctionDef, ast.AsyncFunctionDef
        names = (node.name for node in self._syntax.body if isinstance(node, kinds))
        return [name for name in dict.fromkeys(names) if not name.startswith("_")]

    def may_define(self, name: str) -> bool:
        """Whether a definition, an assignment or an import could bind this name."""
        return any(
            {name, "*"} & {getattr(node, field, None) for field in ("name", "asname", "id")}
            for node in ast.walk(self._syntax)
        )

    def load(self) -> ModuleType:
        """Run the file, with the user's full rights, and return it as a module."""
        # Under its file's name, a calendar.py would take the place of the standard library's.
        module = ModuleType(f"habilis_bot_{hashlib.sha256(bytes(self.path)).hexdigest()[:12]}")
        module.__file__ = str(self.path)
        sys.modules[module.__name__] = module
        try:
            exec(compile(self._syntax, self.path, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            raise ValueError(
                Text(
                    "{name} raised {kind}: {error}",
                    name=self.path.name,
                    kind=type(error).__name__,
                    error=error,
                )
            ) from error
        return module


class ModuleFunction(Action):
    """Calls a module's function. With `by_hints`, arguments take their declared types."""

    def __init__(self, function: Any, by_hints: bool, result_form: str) -> None:
        self.tool = function if isinstance(function, FunctionTool) else FunctionTool(function)
        self.timeout = self.tool.timeout
        self._by_hints, self._result_form = by_hints, result_form

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        keywords = self.tool.bind(arguments) if self._by_hints else arguments
        value = await self.tool.invoke(keywords, context)
        messages = []
        if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], str | None):
            value, message = value
            if message:
                messages.append(message)
                context.report(getattr(self.tool.function, "__name__", "module"), message)
        result = await self.tool.as_result(value, context)
        if call_ids.is_inner(context.id) or not (messages or self._result_form):
            return result  # A plan computes with the value itself.
        form = self._result_form or "{result}"
        return "\n".join([*messages, form.replace("{result}", as_text(result))])
