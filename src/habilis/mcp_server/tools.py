"""The tools that a host sees, and the direct call that each one stands for."""

import ast
import base64
import mimetypes
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import mcp_types as types
import msgspec

from habilis.constants import BUILT_INS
from habilis.errors import NotAdmitted, ToolError
from habilis.events import Result
from habilis.gate import results
from habilis.library.tool_file import parse
from habilis.literals import as_written
from habilis.tools.discovery import OBJECT, STRING, parameters
from habilis.transcript import ToolCall, ToolSpec
from habilis.values import as_text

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

MAX_ATTACHED = 5
# As JSON. Claude Desktop replaces a whole result of over 1 MiB with an error.
MAX_ATTACHED_BYTES = 900_000
_IMAGES = {"image/png", "image/jpeg", "image/gif", "image/webp"}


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


def text(*paragraphs: str, is_error: bool = False) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=each) for each in paragraphs]
    return types.CallToolResult(content=content, is_error=is_error)


def outcome(result: Result, outputs: Path) -> types.CallToolResult:
    """The value, every file's path, and the images and short text files themselves."""
    if result.status != "done":
        return text(result.error or "The call failed.", is_error=True)
    call, files = result.calls[0], result.artifacts
    attached = _attachments(files[:MAX_ATTACHED])
    if len(as_text(call.result)) > results.MAX_SHOWN:
        files.append(results.save_whole(call.result, outputs / result.conversation / call.id))
    reply = text(results.for_model(call, files, has_plans=False))
    reply.content += attached
    return reply


def _attachments(files: list[str]) -> list[types.ContentBlock]:
    """Return the content of as many files, in order, as fit in one result."""
    attached, room = [], MAX_ATTACHED_BYTES
    for path in files:
        block = _attachment(Path(path))
        if block and (size := len(block.model_dump_json().encode())) <= room:
            attached.append(block)
            room -= size
    return attached


def _attachment(path: Path) -> types.ContentBlock | None:
    kind = mimetypes.guess_type(path)[0] or ""
    with suppress(OSError, UnicodeError):  # Its path is still given.
        size = path.stat().st_size
        if kind in _IMAGES and size <= MAX_ATTACHED_BYTES:
            data = base64.b64encode(path.read_bytes()).decode()
            return types.ImageContent(data=data, mime_type=kind)
        if size <= results.MAX_SHOWN and "\0" not in (words := path.read_text(encoding="utf-8")):
            file = types.TextResourceContents(uri=path.as_uri(), mime_type=kind or None, text=words)
            return types.EmbeddedResource(resource=file)
    return None
