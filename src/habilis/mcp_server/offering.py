"""The tools that a host sees, and the direct call that each one stands for."""

import ast
import re
from pathlib import Path
from typing import Any

import msgspec

from habilis.constants import BUILT_INS
from habilis.errors import NotAdmitted, ToolError
from habilis.library.source import parse
from habilis.literals import as_written
from habilis.tools.finding import OBJECT, STRING, parameters
from habilis.transcript import ToolCall, ToolSpec

FIND_TOOLS = ToolSpec(
    "find_tools",
    "Search the library of tested tools, which lasts between conversations. Do this before "
    "you calculate, convert or parse anything yourself. Gives each match's signature.",
    parameters({"query": STRING | {"description": "What is to be done, in a few words."}}),
)
USE_TOOL = ToolSpec(
    "use_tool",
    "Run a library tool in the sandbox. A Path argument is the absolute path of a file that the "
    "person has granted, or that an earlier call made.",
    parameters({"name": STRING}, arguments=OBJECT),
)
ADD_TOOL = ToolSpec(
    "add_tool",
    Path(__file__).with_name("add_tool.md").read_text(encoding="utf-8").strip(),
    parameters({"source": STRING, "tests": STRING}),
)
_BUILT_IN = {*BUILT_INS, "add_tool"}


def direct_call(tool: str, arguments: dict[str, Any]) -> ToolCall:
    name, passed = _translated(tool, arguments)
    return ToolCall("call", name, msgspec.json.encode(as_written(passed)).decode())


def _translated(tool: str, arguments: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Only the arguments on offer are passed on: the library's own `add_tool` takes more."""
    if tool == ADD_TOOL.name:
        source, tests = arguments["source"], arguments["tests"]
        if not tests.strip():
            raise NotAdmitted("A tool is not admitted without tests. Send a pytest file as tests.")
        name = _of_library(_name_in(source, tests))
        return tool, {"name": name, "source": source, "tests": tests}
    name = _of_library(arguments["name"])
    return (name, arguments.get("arguments", {})) if tool == USE_TOOL.name else (tool, arguments)


def _of_library(name: str) -> str:
    if name in _BUILT_IN:
        raise ToolError(f"{name} is the name of a built-in, not of a library tool.")
    return name


def _name_in(source: str, tests: str) -> str:
    public = {
        node.name
        for node in parse(source, "The source").body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name[0] != "_"
    } - {"fetch"}
    if len(public) > 1:
        public &= set(re.findall(r"(?m)^(?:from|import) (\w+)", tests))
    if len(public) != 1:
        raise NotAdmitted(
            "The source must define one public function, NAME, at its top level, and the tests "
            "begin `from NAME import NAME`. Begin other functions' names with _."
        )
    return public.pop()
