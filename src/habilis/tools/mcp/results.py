"""A server's reply as a JSON value, with its images and other binary parts as files."""

import base64
import binascii
import mimetypes
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from habilis.errors import ToolError

if TYPE_CHECKING:
    from mcp_types import CallToolResult, ContentBlock

MAX_MB = 16
MAX_FILES = 100


class Outcome(NamedTuple):
    """`value` is the structured result, or else the text. `extra_text` is what else was said."""

    value: Any
    files: list[str]
    extra_text: str = ""

    def with_text(self) -> Any:
        """Return the value, with any extra text under a key of its own."""
        if not self.extra_text:
            return self.value
        fields = self.value if isinstance(self.value, dict) else {"result": self.value}
        key = "_text"
        while key in fields:
            key = f"_{key}"
        return {key: self.extra_text} | fields


def read(reply: "CallToolResult", folder: Path) -> Outcome:
    """Read a reply, and save its binary parts in `folder`. Raises ToolError if the call failed."""
    parts = [_part(block) for block in reply.content]
    texts = [data for data, kind in parts if kind is None]
    if reply.is_error:
        raise ToolError("\n".join(texts) or "The server says that the call failed, and not why.")
    binary = [(data, kind) for data, kind in parts if kind is not None]
    paths = [_path(folder / f"part-{n}", kind) for n, (_, kind) in enumerate(binary, 1)]
    saved = {data: path for (data, _), path in zip(binary, paths, strict=True) if data}
    if (value := reply.structured_content) is None:
        outcome = Outcome("\n".join(texts), paths)
    else:
        known = set(_scalars(value))
        extra_text = "\n".join(text for text in texts if not _repeats(text, known))
        if isinstance(value, dict) and value.keys() == {"result"}:  # How servers wrap a non-object.
            value = value["result"]
        outcome = Outcome(_with_paths(value, saved) if saved else value, paths, extra_text)
    size = len(msgspec.json.encode(outcome)) + sum(len(data) for data, _ in binary)
    if size > MAX_MB * 2**20 or len(binary) > MAX_FILES:
        raise ToolError(f"The call ran, but its result is over {MAX_MB} MB or {MAX_FILES} files.")
    for (data, _), path in zip(binary, paths, strict=True):
        _save(Path(path), data)
    return outcome


def _repeats(text: str, known: set[Any]) -> bool:
    """Whether a text is blank, one of the `known` scalars, or JSON made only of them."""
    if not text.strip() or text in known or text.strip() in known:
        return True
    try:
        return known.issuperset(_scalars(msgspec.json.decode(text)))
    except (ValueError, RecursionError):
        return False


def _scalars(value: Any) -> Iterator[Any]:
    """Yield every key, string, number, boolean and null in a JSON value."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _scalars(item)
    else:
        yield value


def _with_paths(value: Any, saved: dict[str, str]) -> Any:
    """Replace each copy of a binary part, bare or in a data: URL, with its file's path."""
    if isinstance(value, dict):
        return {key: _with_paths(item, saved) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_paths(item, saved) for item in value]
    if isinstance(value, str):
        return saved.get(value.partition(",")[2] if value.startswith("data:") else value, value)
    return value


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


def _path(stem: Path, kind: str) -> str:
    """Name a file for its media type. The server has no other say in the name."""
    return str(stem.with_suffix(mimetypes.guess_extension(kind) or ".bin"))


def _save(path: Path, data: str) -> None:
    try:
        content = base64.b64decode(data)
    except (binascii.Error, ValueError) as error:
        raise ToolError(f"The call ran, but a file in its result is not base64: {error}") from None
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
