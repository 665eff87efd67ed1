"""Ranked search over tools with no model: BM25F on an inverted index kept in SQLite.

FTS5 can weigh neither a field's length nor a query's terms, and scores each match too slowly.
"""

import heapq
import math
import sqlite3
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from habilis.gate import SearchHit
from habilis.tools.words import WEIGHTS, kinds_of_value, terms, with_related_terms
from habilis.transcript import ToolSpec

# Raise this when terms or weights change, so that stored indexes are built again.
FORMAT = 1
MAX_QUERY_CHARACTERS = 2000
# Each offer costs tokens. It must reach this share of the best offer's score, and this share of
# what one word that no other tool has could score.
SHARE_OF_BEST, SHARE_OF_A_WORD = 0.4, 0.25
SATURATION, LENGTH_EFFECT = 2, 0.75
# A weight and a usual length. Fixed lengths keep each entry independent of the rest.
NAME, DESCRIPTION, PARAMETERS, REQUESTS, NOTES = (2, 3), (1.5, 9), (1, 30), (3, 30), (1, 50)
# Each required argument is one more thing that a request must happen to supply.
PER_REQUIRED = 0.95
_SCALE = 255


class Document(NamedTuple):
    """A tool to index. `requests` are what a user might ask of it; `notes` is any other text."""

    spec: ToolSpec
    line: str
    requests: tuple[str, ...] = ()
    notes: str = ""


class SearchIndex:
    """An index of tools in an SQLite database.

    A term's row holds the ids of the tools that have it, and a byte each for how strongly.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql = connection.execute
        self._sql(
            "CREATE TABLE IF NOT EXISTS lines "
            "(id INTEGER PRIMARY KEY, name TEXT UNIQUE, line TEXT, terms TEXT)"
        )
        self._sql(
            "CREATE TABLE IF NOT EXISTS terms (term TEXT PRIMARY KEY, ids BLOB, strengths BLOB)"
        )

    def put(self, documents: list[Document]) -> None:
        """Add tools, in place of any with the same names."""
        self.remove(document.spec.name for document in documents)
        added: dict[str, dict[int, int]] = defaultdict(dict)
        for document in documents:
            strengths = _strengths(document)
            row = self._sql(
                "INSERT INTO lines (name, line, terms) VALUES (?, ?, ?)",
                (document.spec.name, document.line, " ".join(strengths)),
            ).lastrowid
            for term, strength in strengths.items():
                added[term][row or 0] = strength
        for term, postings in added.items():
            self._write(term, dict(zip(*self._read(term), strict=True)) | postings)

    def remove(self, names: Iterable[str]) -> None:
        gone: dict[str, set[int]] = defaultdict(set)
        for name in names:
            sql = "DELETE FROM lines WHERE name = ? RETURNING id, terms"
            for row, its_terms in self._sql(sql, (name,)).fetchall():
                for term in its_terms.split():
                    gone[term].add(row)
        for term, rows in gone.items():
            postings = zip(*self._read(term), strict=True)
            self._write(term, {row: strength for row, strength in postings if row not in rows})

    def clear(self) -> None:
        self._sql("DELETE FROM lines")
        self._sql("DELETE FROM terms")

    def named(self, names: Iterable[str]) -> list[SearchHit]:
        """Look tools up by name, with no score."""
        sql = "SELECT name, line, 0 FROM lines WHERE name = ?"
        return [SearchHit(*row) for name in names for row in self._sql(sql, (name,))]

    def search(self, query: str, limit: int) -> list[SearchHit]:
        """Return the best matches. Scores are in units of one rare word, so indexes compare."""
        self._sql("SAVEPOINT search")  # One snapshot, though another process may be writing.
        try:
            return self._search(query[:MAX_QUERY_CHARACTERS], limit)
        finally:
            self._sql("RELEASE search")

    def _search(self, query: str, limit: int) -> list[SearchHit]:
        [(count,)] = self._sql("SELECT coalesce(max(id), 0) FROM lines")
        wanted = set(with_related_terms(terms(query)))
        scores = [0.0] * (count + 1)
        for term in sorted(wanted):
            weight, postings = self._weighted(term, count)
            for row, strength in postings:
                scores[row] += weight * strength
        # A kind of value tells apart tools that match already. Alone it is no match.
        for term in sorted(set(kinds_of_value(query)) - wanted):
            weight, postings = self._weighted(term, count)
            for row, strength in postings:
                if scores[row]:
                    scores[row] += weight * strength
        best = heapq.nlargest(limit, range(count + 1), key=scores.__getitem__)
        floor = max(scores[best[0]] * SHARE_OF_BEST, SHARE_OF_A_WORD)
        sql = "SELECT name, line FROM lines WHERE id = ?"
        return [
            SearchHit(name, line, scores[row])
            for row in best
            if scores[row] >= floor
            for name, line in self._sql(sql, (row,))
        ]

    def _weighted(self, term: str, count: int) -> tuple[float, Iterable[tuple[int, int]]]:
        rows, strengths = self._read(term)
        if not rows:
            return 0, ()
        rarity = _rarity(len(rows), count) / _rarity(1, count)
        return WEIGHTS.get(term[0], 1) * rarity / _SCALE, zip(rows, strengths, strict=True)

    def _read(self, term: str) -> tuple["array[int]", bytes]:
        found = self._sql("SELECT ids, strengths FROM terms WHERE term = ?", (term,)).fetchone()
        rows, strengths = found or (b"", b"")
        return array("I", rows), strengths

    def _write(self, term: str, postings: dict[int, int]) -> None:
        if postings:
            packed = array("I", postings).tobytes(), bytes(postings.values())
            self._sql("INSERT OR REPLACE INTO terms VALUES (?, ?, ?)", (term, *packed))
        else:
            self._sql("DELETE FROM terms WHERE term = ?", (term,))


def _rarity(having: int, count: int) -> float:
    """Weigh a term by its rarity, padded so that it counts in a library of a few tools too."""
    return math.log((count + 20) / (having + 0.5))


def _strengths(document: Document) -> dict[str, int]:
    spec = document.spec
    fields = [
        (spec.name, NAME),
        (spec.description, DESCRIPTION),
        (_words_in(spec.parameters), PARAMETERS),
        (" ".join(document.requests), REQUESTS),
        (document.notes, NOTES),
    ]
    frequencies: dict[str, float] = defaultdict(float)
    for text, (weight, usual_length) in fields:
        words = terms(text)
        per_use = weight / (1 - LENGTH_EFFECT + LENGTH_EFFECT * len(words) / usual_length)
        for term, count in Counter(with_related_terms(words)).items():
            frequencies[term] += count * per_use
    scale = _SCALE * PER_REQUIRED ** min(len(spec.parameters.get("required", ())), 6)
    return {term: math.ceil(scale * n / (n + SATURATION)) for term, n in frequencies.items()}


def _words_in(schema: Any) -> str:
    if not isinstance(schema, dict):
        return ""
    fields = [f"{name} {_words_in(item)}" for name, item in schema.get("properties", {}).items()]
    values = map(str, schema.get("enum", ()))
    return " ".join(
        [str(schema.get("description", "")), *values, *fields, _words_in(schema.get("items"))]
    )
