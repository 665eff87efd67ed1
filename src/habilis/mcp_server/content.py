"""A run's outcome as MCP content."""

import base64
import mimetypes
from contextlib import suppress
from pathlib import Path

import mcp_types as types

from habilis.events import Result
from habilis.gate import results

MAX_ATTACHED = 5
# As JSON. Claude Desktop replaces a whole result of over 1 MiB with an error.
MAX_ATTACHED_BYTES = 900_000
_IMAGES = {"image/png", "image/jpeg", "image/gif", "image/webp"}


def text(*paragraphs: str, is_error: bool = False) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=each) for each in paragraphs]
    return types.CallToolResult(content=content, is_error=is_error)


def outcome(result: Result, outputs: Path) -> types.CallToolResult:
    """The value, every file's path, and the images and short text files themselves."""
    if result.status != "done":
        return text(result.error or "The call failed.", is_error=True)
    call, files = result.calls[0], result.artifacts
    attached = _attachments(files[:MAX_ATTACHED])
    if len(results.as_text(call.result)) > results.MAX_SHOWN:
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
