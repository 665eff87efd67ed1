"""Hypothesis strategies for a tool's arguments. `inputs` runs this module as a child process."""

import re
import string
import sys
from contextlib import suppress
from datetime import date, datetime
from typing import Any

import msgspec
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from hypothesis.errors import HypothesisException
from hypothesis.strategies import SearchStrategy

from habilis.arguments import Schema, alternatives
from habilis.library.inputs import MAX_NUMBER, NUMERAL, Boundaries, InputRequest, with_number

MAX_DEPTH, MAX_MEMBERS = 4, 6
_ALPHABET = string.ascii_letters + string.digits + " ,.-/:_@\n\téß０１あア円\u3000"
_DECIMAL = [{"type": "number"}, {"type": "string"}]
_MOMENTS = st.datetimes(datetime(1950, 1, 1), datetime(2060, 1, 1)).map(
    lambda moment: moment.replace(microsecond=0)
)


class Strategies:
    """Builds strategies that favour the boundaries, and values like those of known calls."""

    def __init__(self, root: Schema, boundaries: Boundaries) -> None:
        self._root, self._boundaries = root, boundaries
        edges = st.sampled_from(boundaries.integers)
        # Mostly of everyday size: a tool that loops up to its argument must get to finish.
        self._integers = st.one_of(
            edges,
            st.integers(0, 32),
            st.integers(-100, 3000),
            st.integers(0, 1_000_000),
            st.builds(
                lambda n, k, step: n * k + step, edges, st.integers(1, 30), st.integers(-1, 1)
            ),
        ).filter(lambda number: abs(number) < MAX_NUMBER)
        self._floats = st.one_of(
            st.sampled_from(boundaries.floats),
            st.builds(lambda n, scale: n / scale, self._integers, st.sampled_from([1, 2, 8, 100])),
            st.floats(-1e6, 1e6, allow_subnormal=False),
        )
        self._words = st.sampled_from(["", " ", *boundaries.texts]) | st.text(_ALPHABET, max_size=8)
        self._texts = st.one_of(
            self._words,
            st.lists(self._words | self._integers.map(str), max_size=MAX_MEMBERS).map("".join),
            st.text(max_size=20),
            *_matching(boundaries.patterns),
            *(_MOMENTS.map(_formatter(text)) for text in boundaries.texts if _is_date_format(text)),
        )

    def of(self, schema: Any, known: list[Any], depth: int = 0) -> SearchStrategy[Any]:
        """Return a strategy for a schema. `known` are the values that real calls had here."""
        if isinstance(schema, dict) and schema.get("anyOf") == _DECIMAL:
            return (self._integers | self._floats).map(str)
        options = alternatives(schema, self._root) or [{}]
        fresh = st.one_of([self._of_plain(option, known, depth) for option in options])
        return fresh | st.sampled_from(known) if known and depth else fresh

    def _of_plain(self, schema: Schema, known: list[Any], depth: int) -> SearchStrategy[Any]:
        if "enum" in schema or "const" in schema:
            return st.sampled_from(schema.get("enum") or [schema.get("const")])
        match schema.get("type"):
            case "null":
                return st.none()
            case "boolean":
                return st.booleans()
            case "integer":
                return self._integers
            case "number":
                return self._floats
            case "string":
                return self._string(schema, _only(str, known))
            case "array":
                return self._array(schema, _only(list, known), depth + 1)
            case "object":
                return self._object(schema, _only(dict, known), depth + 1)
        return self._untyped(known, depth)

    def _untyped(self, known: list[Any], depth: int) -> SearchStrategy[Any]:
        """Return a strategy for the types that were seen in this place, or else any scalar."""
        names = {bool: "boolean", int: "integer", float: "number", str: "string"}
        seen = [
            name
            for kind, name in (names | {list: "array", dict: "object"}).items()
            if _only(kind, known)
        ]
        return st.one_of(
            [self._of_plain({"type": t}, known, depth) for t in seen or names.values()]
        )

    def _string(self, schema: Schema, known: list[str]) -> SearchStrategy[str]:
        days = st.sampled_from(self._boundaries.dates).map(date.fromisoformat)
        moments = _MOMENTS | st.builds(datetime.combine, days, _MOMENTS.map(datetime.time))
        match schema.get("format"):
            case "date":
                return moments.map(datetime.date).map(str)
            case "date-time" | "local-date-time":
                return moments.map(datetime.isoformat)
            case "time" | "partial-time":
                return moments.map(datetime.time).map(str)
            case "uuid":
                return st.uuids().map(str)
        if not known:
            return self._texts
        # Random text seldom gets past a parser, while a known text with a small change does.
        # `flatmap` keeps each side whole, so that the two are chosen equally often.
        edited = st.sampled_from(known).flatmap(self._edited)
        return st.booleans().flatmap(lambda fresh: self._texts if fresh else edited)

    def _edited(self, text: str) -> SearchStrategy[str]:
        @st.composite
        def transaction(draw: st.DrawFn) -> str:
            changed = text
            for numeral in reversed(list(NUMERAL.finditer(text))[: 2 * MAX_MEMBERS]):
                if draw(st.booleans()):
                    wide = st.integers(0, 10 ** min(len(numeral[0]), 18) - 1)
                    changed = with_number(changed, numeral, draw(wide | st.integers(1, 13)))
            if changed == text or draw(st.integers(0, 3)) == 3:
                start = draw(st.integers(0, len(changed)))
                end = start + draw(st.integers(0, 3))
                changed = changed[:start] + draw(self._words) + changed[end:]
            return changed

        return transaction()

    def _array(self, schema: Schema, known: list[list[Any]], depth: int) -> SearchStrategy[Any]:
        if depth > MAX_DEPTH:
            return st.just([])
        if fixed := schema.get("prefixItems"):
            columns = [[row[at] for row in known if at < len(row)] for at in range(len(fixed))]
            parts = [self.of(*pair, depth) for pair in zip(fixed, columns, strict=True)]
            return st.tuples(*parts).map(list)
        members = self.of(schema.get("items"), [item for row in known for item in row], depth)
        return st.lists(members, max_size=MAX_MEMBERS)

    def _object(
        self, schema: Schema, known: list[dict[str, Any]], depth: int
    ) -> SearchStrategy[Any]:
        if depth > MAX_DEPTH:
            return st.just({})
        extra = schema.get("additionalProperties")
        names = list(dict.fromkeys(name for record in known for name in record))
        declared = schema.get("properties")
        fields = {
            name: self.of(field, [record[name] for record in known if name in record], depth)
            for name, field in (declared or dict.fromkeys(names[:20], extra)).items()
        }
        always = [name for name in fields if all(name in record for record in known)]
        required = schema.get("required", ()) if declared else always
        records = st.fixed_dictionaries(
            {name: values for name, values in fields.items() if name in required},
            optional={name: values for name, values in fields.items() if name not in required},
        )
        if declared is not None:
            return records
        values = self.of(extra, [value for record in known for value in record.values()], depth)
        return records | st.dictionaries(self._words, values, max_size=MAX_MEMBERS)


def draw_inputs(request: InputRequest) -> list[dict[str, Any]]:
    drawn: list[dict[str, Any]] = []

    @seed(request.seed)
    @settings(
        max_examples=request.count,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(Strategies(request.schema, request.boundaries).of(request.schema, request.examples))
    def collect(arguments: dict[str, Any]) -> None:
        drawn.append(arguments)

    collect()
    return drawn


def _only(kind: type, values: list[Any]) -> list[Any]:
    return [value for value in values if type(value) is kind]


def _matching(patterns: list[str]) -> list[SearchStrategy[str]]:
    strategies = []
    for pattern in patterns:
        with suppress(re.error, HypothesisException, NotImplementedError):
            strategy = st.from_regex(pattern, fullmatch=True, alphabet=st.characters(codec="utf-8"))
            strategy.validate()
            strategies.append(strategy)
    return strategies


def _is_date_format(text: str) -> bool:
    return re.search(r"%[YymH]", text) is not None


def _formatter(layout: str) -> Any:
    return lambda moment: moment.strftime(layout)


if __name__ == "__main__":
    asked = msgspec.json.decode(sys.stdin.buffer.read(), type=InputRequest)
    # In a checkout, Hypothesis would parse all of Habilis for constants and mix them in.
    for loaded in [name for name in sys.modules if name.partition(".")[0] == "habilis"]:
        del sys.modules[loaded]
    sys.stdout.buffer.write(msgspec.json.encode(draw_inputs(asked)))
