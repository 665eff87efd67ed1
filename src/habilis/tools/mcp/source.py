"""Servers' tools as the gate sees them."""

import asyncio
import base64
import binascii
import mimetypes
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from habilis import call_ids
from habilis.arguments import OBJECT
from habilis.entries import Subject
from habilis.errors import ToolError
from habilis.gate import CallContext, SearchHit, Source, Tool
from habilis.store import Database, Journal
from habilis.text import Text
from habilis.tools.mcp.config import SEPARATOR, ServerConfig, prefix
from habilis.tools.mcp.listing import Listed
from habilis.tools.mcp.server import Server
from habilis.tools.mcp.trust import Trust
from habilis.transcript import ToolSpec
from habilis.values import clip

if TYPE_CHECKING:
    from mcp_types import CallToolResult, ContentBlock


MAX_MB = 16
MAX_FILES = 100


class McpTools:
    """The source of MCP tools. A name that one of the `earlier` sources has is not offered."""

    def __init__(
        self, configs: Iterable[ServerConfig], database: Database, earlier: Sequence[Source] = ()
    ) -> None:
        self.servers = {prefix(config.name): Server.of(config) for config in configs}
        self._trust = Trust(database)
        self._earlier = earlier

    def release(self) -> None:
        """Let go of the servers, each of which ends unless another agent holds it."""
        self.servers = {}

    async def get(self, name: str) -> Tool | None:
        start, separator, _ = name.partition(SEPARATOR)
        if not (separator and (server := self.servers.get(start))):
            return None
        listing = await server.for_call(name)
        if server.failure:
            return _UnavailableTool(name, server.failure)
        listed = listing.tools.get(name) if listing else None
        return _ServerTool(server, listed, self._trust) if listed else None

    async def search(
        self, query: str, limit: int, journal: Journal | None = None
    ) -> list[SearchHit]:
        listings = await asyncio.gather(*(server.for_search() for server in self.servers.values()))
        found = [hit for listing in listings if listing for hit in listing.search(query, limit)]
        return [hit for hit in found if not await self._is_taken(hit.name)]

    def problems(self) -> list[str]:
        """List what the user should know about the servers at present."""
        failures = [server.failure for server in self.servers.values() if server.failure]
        return failures + [
            f"These MCP tools have schemas that cannot be used: {clip(', '.join(skipped), 300)}."
            for server in self.servers.values()
            if server.listing and (skipped := server.listing.skipped)
        ]

    async def _is_taken(self, name: str) -> bool:
        return any([await source.get(name) for source in self._earlier])


class _ServerTool(Tool):
    def __init__(self, server: Server, listed: Listed, trust: Trust) -> None:
        self.spec = listed.spec
        self.checker = listed.checker
        self.read_only = listed.reads_only and server.config.entry.trust
        self._server = server
        self._original = listed.original
        self._trust = trust

    async def authorize(self, arguments: dict[str, Any], context: CallContext) -> None:
        config = self._server.config
        if config.entry.trust or await self._trust.covers(config, self._original):
            return
        subject = Subject(server=config.name, server_location=config.label)
        answer = await context.confirm(
            self.spec.name, "mcp_call", subject=subject, offers_always=True
        )
        if answer == "always":
            await self._trust.give(config, self._original, self.spec.name)

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        reply = await self._server.call(self._original, arguments)
        try:
            outcome = read(reply, context.gate.output_folder(context.id))
        except ToolError as error:
            raise ToolError(self._server.config.redact(str(error))) from None
        context.artifacts = outcome.files
        if (
            outcome.extra_text
            and call_ids.is_inner(context.id)
            and not isinstance(outcome.value, dict)
        ):
            # A plan's code counts on the value's type, which has no room for the text.
            context.report(self.spec.name, clip(outcome.extra_text, 1000))
            return outcome.value
        return outcome.with_text()


class _UnavailableTool(Tool):
    """Stands for any tool of a server that is down, so that the call fails and says why."""

    def __init__(self, name: str, failure: str) -> None:
        self.spec = ToolSpec(name, "", OBJECT)
        self._failure = failure

    async def authorize(self, arguments: dict[str, Any], context: CallContext) -> None:
        raise ToolError(Text("{failure} Nothing ran.", failure=self._failure))


class McpResult(NamedTuple):
    """A call's result. `value` is its structured part or its text; `extra_text` is the rest."""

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


def read(reply: "CallToolResult", folder: Path) -> McpResult:
    """Read a reply, and save its binary parts in `folder`. Raises ToolError if the call failed."""
    parts = [_part(block) for block in reply.content]
    texts = [data for data, kind in parts if kind is None]
    if reply.is_error:
        raise ToolError(
            "\n".join(texts) or Text("The server says that the call failed, and not why.")
        )
    binary = [(data, kind) for data, kind in parts if kind is not None]
    paths = [_path(folder / f"part-{n}", kind) for n, (_, kind) in enumerate(binary, 1)]
    saved = {data: path for (data, _), path in zip(binary, paths, strict=True) if data}
    if (value := reply.structured_content) is None:
        outcome = McpResult("\n".join(texts), paths)
    else:
        known = set(_scalars(value))
        extra_text = "\n".join(text for text in texts if not _repeats(text, known))
        if isinstance(value, dict) and value.keys() == {"result"}:  # How servers wrap a non-object.
            value = value["result"]
        outcome = McpResult(_with_paths(value, saved) if saved else value, paths, extra_text)
    size = len(msgspec.json.encode(outcome)) + sum(len(data) for data, _ in binary)
    if size > MAX_MB * 2**20 or len(binary) > MAX_FILES:
        raise ToolError(
            Text(
                "The call ran, but its result is over {max_mb} MB or {max_files} files.",
                max_mb=MAX_MB,
                max_files=MAX_FILES,
            )
        )
    for (data, _), path in zip(binary, paths, strict=True):
        _save(Path(path), data)
    return outcome


def _repeats(text: str, known: set[Any]) -> bool:
    """Tell whether a text is blank, one of the `known` scalars, or JSON made only of them."""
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
    """Return text, or base64 and its media type. A link becomes text, and is never followed."""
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
        raise ToolError(
            Text("The call ran, but a file in its result is not base64: {error}", error=error)
        ) from None
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
