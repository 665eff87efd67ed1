"""Full-text search over tools, in English and Japanese, with no model."""

import re
import sqlite3
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

from habilis.gate import Offer
from habilis.transcript import ToolSpec

MAX_QUERY_TERMS = 64
# Each offer costs tokens, so those that score under this share of the best are left out.
WEAK_SHARE = 0.3
_WORD_OR_RUN = re.compile(r"(?P<run>[々ぁ-ヿ㐀-鿿]+)|[^\W_々ぁ-ヿ㐀-鿿]+")
_HIRAGANA = re.compile("[ぁ-ゖ]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_STOP_WORDS = """a about an and any are as at be but by can could do does for from has have how i
if in is it its me my of on or our please s so than that the their them there these this to us
was we were what when which who will with would you your"""
_STOP = frozenset(_STOP_WORDS.split())


class Document(NamedTuple):
    """`requests` are things that a person might ask of the tool."""

    spec: ToolSpec
    line: str
    requests: tuple[str, ...] = ()


def terms(text: str) -> list[str]:
    """Words, and pairs of characters where a script has no spaces. Hiragana is mostly grammar."""
    found: list[str] = []
    for match in _WORD_OR_RUN.finditer(_CAMEL_HUMP.sub(" ", unicodedata.normalize("NFKC", text))):
        if run := match["run"]:
            pairs = [run[at : at + 2] for at in range(len(run) - 1)] or [run]
            found += [pair for pair in pairs if not _HIRAGANA.fullmatch(pair)]
        elif (word := match[0].casefold()) not in _STOP:
            found.append(word)
    return found


class SearchIndex:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.executescript(
            """CREATE TABLE IF NOT EXISTS lines (
                id INTEGER PRIMARY KEY, name TEXT UNIQUE, line TEXT);
            CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(
                name, description, parameters, requests, tokenize='porter unicode61')"""
        )

    def put(self, documents: Iterable[Document]) -> None:
        for spec, line, requests in documents:
            [(row,)] = self._connection.execute(
                "INSERT INTO lines (name, line) VALUES (?, ?) "
                "ON CONFLICT (name) DO UPDATE SET line = excluded.line RETURNING id",
                (spec.name, line),
            )
            texts = spec.name, spec.description, _words_in(spec.parameters), " ".join(requests)
            self._connection.execute(
                "INSERT OR REPLACE INTO words (rowid, name, description, parameters, requests) "
                "VALUES (?, ?, ?, ?, ?)",
                (row, *(" ".join(terms(text)) for text in texts)),
            )

    def remove(self, names: Iterable[str] | None) -> None:
        """None removes all."""
        if names is None:
            self._connection.execute("DELETE FROM lines")
            self._connection.execute("DELETE FROM words")
        for name in names or ():
            rows = self._connection.execute(
                "DELETE FROM lines WHERE name = ? RETURNING id", (name,)
            )
            self._connection.executemany("DELETE FROM words WHERE rowid = ?", rows.fetchall())

    def named(self, names: Iterable[str]) -> list[Offer]:
        sql = "SELECT name, line, 0 FROM lines WHERE name = ?"
        return [Offer(*row) for name in names for row in self._connection.execute(sql, (name,))]

    def search(self, query: str, limit: int) -> list[Offer]:
        wanted = list(dict.fromkeys(terms(query[:4000])))[:MAX_QUERY_TERMS]
        if not wanted:
            return []
        rows = self._connection.execute(
            "SELECT lines.name, line, score FROM lines JOIN (SELECT rowid AS id, "
            "-bm25(words, 3, 2, 1, 2) AS score FROM words WHERE words MATCH ? "
            "ORDER BY score DESC LIMIT ?) USING (id) ORDER BY score DESC",
            (" OR ".join(f'"{term}"' for term in wanted), limit),
        ).fetchall()
        return [Offer(*row) for row in rows if row[2] >= rows[0][2] * WEAK_SHARE]


def _words_in(schema: Any) -> str:
    if not isinstance(schema, dict):
        return ""
    fields = [f"{name} {_words_in(each)}" for name, each in schema.get("properties", {}).items()]
    values = map(str, schema.get("enum", ()))
    return " ".join([str(schema.get("description", "")), *values, *fields])
