"""The tools that a host sees, and the direct call that each one stands for."""

import base64
import mimetypes
from contextlib import suppress
from pathlib import Path
from typing import Any

import mcp_types as types
import msgspec

from habilis.api import Runtime
from habilis.api.checks import tool_name_in
from habilis.api.reports import call_text
from habilis.arguments import OBJECT, STRING, parameters
from habilis.constants import BUILT_INS, MAX_SHOWN
from habilis.errors import NotAdmitted, ToolError
from habilis.events import Result
from habilis.literals import as_written
from habilis.text import Text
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

MAX_ATTACHED = 5
# As JSON. Claude Desktop replaces a whole result of over 1 MiB with an error.
MAX_ATTACHED_BYTES = 900_000
_IMAGES = {"image/png", "image/jpeg", "image/gif", "image/webp"}


def direct_call(tool: str, arguments: dict[str, Any]) -> ToolCall:
    name, passed = _translated(tool, arguments)
    return ToolCall("call", name, msgspec.json.encode(as_written(passed)).decode())


def _translated(tool: str, arguments: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the call that a host's tool stands for, with only the arguments that it offers."""
    if tool == ADD_TOOL.name:
        source, tests = arguments["source"], arguments["tests"]
        if not tests.strip():
            raise NotAdmitted(
                Text("A tool is not admitted without tests. Send a pytest file as tests.")
            )
        name = _of_library(tool_name_in(source, tests))
        return tool, {"name": name, "source": source, "tests": tests}
    name = _of_library(arguments["name"])
    return (name, arguments.get("arguments", {})) if tool == USE_TOOL.name else (tool, arguments)


def _of_library(name: str) -> str:
    if name in _BUILT_IN:
        raise ToolError(Text("{name} is the name of a built-in, not of a library tool.", name=name))
    return name


def text(*paragraphs: str, is_error: bool = False) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=words) for words in paragraphs]
    return types.CallToolResult(content=content, is_error=is_error)


def outcome(runtime: Runtime, result: Result) -> types.CallToolResult:
    """Reply with the value, every file's path, and the images and short text files themselves."""
    if result.status != "done":
        error = result.calls[0].error_for_model if result.reason == "call" else result.error
        return text(error or "The call failed.", is_error=True)
    attached = _attachments(result.artifacts[:MAX_ATTACHED])
    reply = text(call_text(runtime, result))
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
        if size <= MAX_SHOWN and "\0" not in (words := path.read_text(encoding="utf-8")):
            file = types.TextResourceContents(uri=path.as_uri(), mime_type=kind or None, text=words)
            return types.EmbeddedResource(resource=file)
    return None
