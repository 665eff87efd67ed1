"""A server's reply as a JSON value, with its images and other binary parts as files."""

import base64
import binascii
import mimetypes
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from habilis.errors import ToolError

if TYPE_CHECKING:
    from mcp_types import CallToolResult, ContentBlock

MAX_MB = 16
MAX_FILES = 100


def read(reply: "CallToolResult", folder: Path) -> tuple[Any, list[str]]:
    """The structured result if there is one, since a plan can use it, or else the text."""
    parts = [_part(block) for block in reply.content]
    text = "\n".join(data for data, kind in parts if kind is None)
    if reply.is_error:
        raise ToolError(text or "The server says that the call failed, and not why.")
    value = reply.structured_content
    binary = [(data, kind) for data, kind in parts if kind is not None]
    size = len(msgspec.json.encode(value or text)) + sum(len(data) for data, _ in binary)
    if size > MAX_MB * 2**20 or len(binary) > MAX_FILES:
        raise ToolError(f"The call ran, but its result is over {MAX_MB} MB or {MAX_FILES} files.")
    files = [_save(folder / f"part-{n}", *part) for n, part in enumerate(binary, 1)]
    if isinstance(value, dict) and value.keys() == {"result"}:  # How servers wrap a non-object.
        return value["result"], files
    return text if value is None else value, files


def _part(block: "ContentBlock") -> tuple[str, str | None]:
    """Text, or base64 and its media type. A link is given as text, and is never followed."""
    if block.type == "text":
        return block.text, None
    if block.type == "resource_link":
        return f"{block.name}: {block.uri}", None
    if block.type != "resource":
        return block.data, block.mime_type
    if hasattr(block.resource, "text"):
        return block.resource.text, None
    return block.resource.blob, block.resource.mime_type or ""


def _save(stem: Path, data: str, kind: str) -> str:
    """The server has no say in a file's name."""
    path = stem.with_suffix(mimetypes.guess_extension(kind) or ".bin")
    try:
        content = base64.b64decode(data)
    except (binascii.Error, ValueError) as error:
        raise ToolError(f"The call ran, but a file in its result is not base64: {error}") from None
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return str(path)
