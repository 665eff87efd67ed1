"""A server's list of tools, checked, bounded and ready to search."""

import re
import sqlite3
import time
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from habilis.arguments import ArgumentValidator, parse
from habilis.errors import ToolError
from habilis.gate import SearchHit
from habilis.tools.discovery import one_line
from habilis.tools.index import Document, SearchIndex
from habilis.tools.mcp.config import identifiers
from habilis.transcript import MAX_SUMMARY, ToolSpec
from habilis.values import clip

if TYPE_CHECKING:
    from mcp_types import Tool

MAX_DESCRIPTION, MAX_LINE, MAX_SCHEMA_BYTES = 4000, 1200, 200_000


class Listed(NamedTuple):
    """A server's tool. `original` is the server's name for it, and `reads_only` its claim."""

    spec: ToolSpec
    original: str
    reads_only: bool
    checker: ArgumentValidator
    line: str


class Listing:
    """A server's tools, by name. `skipped` names those whose schemas cannot be used."""

    def __init__(self, server: str, tools: Sequence["Tool"]) -> None:
        self.at = time.monotonic()
        self.tools: dict[str, Listed] = {}
        self.skipped: list[str] = []
        names = identifiers(server, {tool.name for tool in tools})
        for tool in tools:
            try:
                self.tools.setdefault(names[tool.name], _listed(names[tool.name], tool))
            except (ToolError, ValueError, TypeError, AttributeError, RecursionError):
                self.skipped.append(names[tool.name])
        connection = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, connection.close)
        self._index = SearchIndex(connection)
        self._index.put([*map(_document, self.tools.values())])

    def search(self, query: str, limit: int) -> list[SearchHit]:
        return self._index.search(query, limit)


def _listed(name: str, tool: "Tool") -> Listed:
    schema = parse(tool.input_schema)
    if len(msgspec.json.encode(schema)) > MAX_SCHEMA_BYTES:
        raise ValueError("the schema is too long")
    description = (tool.description or tool.title or "").strip()[:MAX_DESCRIPTION]
    spec = ToolSpec(name, description, schema)
    reads_only = bool(tool.annotations and tool.annotations.read_only_hint)
    return Listed(spec, tool.name, reads_only, ArgumentValidator(schema), _as_data(one_line(spec)))


def _document(tool: Listed) -> Document:
    """Index a tool mainly by its first sentence, or pages of advice would outweigh it."""
    whole = tool.spec.description
    summary = re.split(r"\n|(?<=\.) ", whole, maxsplit=1)[0][:MAX_SUMMARY]
    spec = msgspec.structs.replace(tool.spec, description=summary)
    return Document(spec, tool.line, notes=whole[len(summary) :])


def _as_data(line: str) -> str:
    """Keep a text to one line that cannot close the block in which the model reads it."""
    return re.sub(r"[\s\x00-\x1f]", " ", clip(line, MAX_LINE)).replace("</", "<∕")
