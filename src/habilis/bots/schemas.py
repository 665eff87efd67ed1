"""A manifest's `functions`, as schemas that models and the gate accept."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from habilis.bots.files import Tree, blaming, read_data
from habilis.constants import BUILT_INS
from habilis.errors import ToolError
from habilis.gate.arguments import Checker
from habilis.tools.functions import NAME


class Function(msgspec.Struct):
    """Without `parameters` it takes none, or those of the module's function."""

    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None


def read_functions(
    given: str | list[Any],
    agents: Sequence[str],
    tree: Tree,
    manifest: Path,
    warn: Callable[[str, str], None],
) -> dict[str, Function]:
    with blaming(manifest, f"functions ({given})" if isinstance(given, str) else "functions"):
        listed = read_data(tree.file(given)) if isinstance(given, str) else given
        entries = msgspec.convert(listed, list[str | Function])
    functions: dict[str, Function] = {}
    for entry in entries:
        function = Function(entry) if isinstance(entry, str) else entry
        key = f"functions.{function.name}"
        with blaming(manifest, key):
            if not NAME.fullmatch(function.name):
                raise ValueError("models take a name of at most 64 ASCII letters, digits, _ or -")
            if function.name in functions or function.name in BUILT_INS:
                raise ValueError("another function, or a built-in tool, has this name")
            if function.parameters is not None:
                for name in _mend(function, function.parameters, agents):
                    warn(key, f"{name} is required but is no parameter, so it is not asked for")
        functions[function.name] = function
    return functions


def _mend(function: Function, schema: dict[str, Any], agents: Sequence[str]) -> list[str]:
    """Returns the required names that no model could know to give. SlashGPT checks none."""
    if schema.setdefault("type", "object") != "object":
        raise ValueError("the type of its parameters must be object")
    try:
        Checker(schema)
    except ToolError as error:
        reason = str(error.__cause__).partition("\n")[0]
        raise ValueError(f"its parameters are not a valid JSON Schema: {reason}") from None
    properties = schema.setdefault("properties", {})
    if agents and function.name == "categorize" and isinstance(properties.get("category"), dict):
        properties["category"]["enum"] = list(agents)
    unknown = [name for name in schema.get("required", ()) if name not in properties]
    if unknown:
        schema["required"] = [name for name in schema["required"] if name in properties]
    return unknown
