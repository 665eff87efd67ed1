"""Reading a plan's code without running it."""

import ast
import builtins
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import accumulate
from typing import Any

from habilis.errors import NotAdmitted
from habilis.library.tool_file import parse
from habilis.plans.values import as_json
from habilis.text import Text, joined

Literal = str | int | float


class Script:
    """A plan's parsed code.

    Its `parameters` are the `name = literal` lines that it starts with, imports aside.
    """

    def __init__(self, code: str) -> None:
        self.code = code.replace("\r\n", "\n").replace("\r", "\n")
        try:
            self._tree = parse(self.code, Text("The plan"))
        except NotAdmitted as error:
            in_f_string = "f-string" in str(error)
            hint = Text("Inside an f-string, use the other kind of quote.") if in_f_string else ""
            raise NotAdmitted(joined(" ", [Text("{error}.", error=error), hint])) from None
        self._encoded = self.code.encode()  # A node's columns count bytes.
        self._given = dict(self._leading())
        self.parameters = {n: as_json(ast.literal_eval(v)) for n, v in self._given.items()}

    @property
    def summary(self) -> str:
        first = self.code.lstrip().partition("\n")[0]
        comment = first.strip("# ") if first.startswith("#") else ""
        return ast.get_docstring(self._tree) or comment

    @property
    def body(self) -> str:
        """The code with its parameters left to the caller, and each line where it was."""
        return self._replaced({value: name for name, value in self._given.items()})

    def free_names(self) -> set[str]:
        """Return the names that it uses but does not define: those of tools and helpers."""
        used = {node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name)}
        return used - {*self._bindings(), *dir(builtins), "__file__"}

    def quoted_tools(self) -> set[str]:
        """Return texts that may name a tool for `use_tool` or `parallel`."""
        helpers = self.free_names() & {"use_tool", "parallel"}
        return {value for value in self.literals() if isinstance(value, str)} if helpers else set()

    def literals(self) -> list[Literal]:
        """Return the values that are fixed in the code, but for keys, punctuation, 0 and 1."""
        values: list[Any] = [node.value for node in self._constants()]
        telling = [
            value for value in values if value not in (0, 1) and any(map(str.isalnum, str(value)))
        ]
        return list(dict.fromkeys(telling))

    def with_parameters(self, literals: Mapping[str, str]) -> "Script":
        """Return the script with a new parameter for each name, in place of that literal."""
        taken = {*self._bindings(), *self.free_names(), *dir(builtins)}
        places: dict[ast.expr, str] = {}
        heading = ""
        for name, text in literals.items():
            if not name.isidentifier() or name in taken:
                raise NotAdmitted(
                    Text("{name!r} cannot be a new parameter's name. Choose another.", name=name)
                )
            found = [n for n in self._constants() if str(n.value) == text and self._is_whole(n)]
            if not found or found[0] in places:
                raise NotAdmitted(
                    Text(
                        "The plan has no whole literal {text!r} to make {name} of. It has: "
                        "{literals}.",
                        text=text,
                        name=name,
                        literals=", ".join(map(repr, self.literals()))[:2000] or Text("none"),
                    )
                )
            places |= {node: name for node in found if type(node.value) is type(found[0].value)}
            heading += f"{name} = {found[0].value!r}\n"
        return Script(heading + self._replaced(places))

    def _leading(self) -> Iterator[tuple[str, ast.expr]]:
        bindings = Counter(self._bindings())
        seen = set()
        for statement in self._tree.body:
            match statement:
                case ast.Import() | ast.ImportFrom() | ast.Expr(ast.Constant()):
                    continue
                case ast.Assign([ast.Name(name)], ast.expr() as node) | ast.AnnAssign(
                    ast.Name(name), _, ast.expr() as node
                ) if name not in seen:
                    seen.add(name)
                case _:
                    return
            try:
                value = as_json(ast.literal_eval(node))
            except (TypeError, ValueError, OverflowError):
                return
            # `rows = []` and `total = 0` are where results gather.
            gathers = not value and (value in (None, [], {}) or bindings[name] > 1)
            if not gathers and not any(map(_changes_in_json, ast.walk(node))):
                yield name, node

    def _bindings(self) -> Iterator[str]:
        for node in ast.walk(self._tree):
            match node:
                case ast.Name(name, ast.Store()) | ast.arg(name):
                    yield name
                case ast.alias(name, other):
                    yield other or name.partition(".")[0]
                case _ if isinstance(defined := getattr(node, "name", None), str):
                    yield defined

    def _constants(self) -> list[ast.Constant]:
        skipped: list[ast.AST | None] = [*self._given.values()]
        for node in ast.walk(self._tree):
            match node:
                case ast.Expr(ast.Constant() as other) | ast.FormattedValue(format_spec=other):
                    skipped.append(other)
                case ast.Subscript(slice=ast.Constant() as key) if _is_plain_key(key):
                    skipped.append(key)
                case ast.Dict(keys):
                    skipped += filter(_is_plain_key, keys)
        hidden = {node for root in skipped if root for node in ast.walk(root)}
        found = [
            node
            for node in ast.walk(self._tree)
            if isinstance(node, ast.Constant) and type(node.value) in (str, int, float)
        ]
        return sorted((n for n in found if n not in hidden), key=lambda n: (n.lineno, n.col_offset))

    def _is_whole(self, node: ast.Constant) -> bool:
        """Whether a constant is a literal of its own, and not the fixed part of an f-string."""
        try:
            written = ast.literal_eval(f"({self._encoded[self._span(node)].decode()})")
        except (SyntaxError, ValueError):
            return False
        return bool(written == node.value)

    def _replaced(self, names: Mapping[ast.expr, str]) -> str:
        source = bytearray(self._encoded)
        for node in sorted(names, key=lambda n: (n.lineno, n.col_offset), reverse=True):
            assert node.end_lineno is not None
            breaks = "\n" * (node.end_lineno - node.lineno)
            text = f"({names[node]}{breaks})" if breaks else names[node]
            source[self._span(node)] = text.encode()
        return source.decode()

    def _span(self, node: ast.expr) -> slice:
        assert node.end_lineno is not None and node.end_col_offset is not None
        first = self._line_starts[node.lineno - 1]
        last = self._line_starts[node.end_lineno - 1]
        return slice(first + node.col_offset, last + node.end_col_offset)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self._encoded.split(b"\n"))]


def _changes_in_json(node: ast.AST) -> bool:
    """Whether JSON would change a literal: a set becomes a list, and the key 1 becomes "1"."""
    keys = node.keys if isinstance(node, ast.Dict) else []
    return isinstance(node, ast.Set) or not all(
        isinstance(getattr(key, "value", None), str) for key in keys
    )


def _is_plain_key(node: ast.AST | None) -> bool:
    """Whether a key is a field's name. One with a digit in it may be a date."""
    value = getattr(node, "value", None)
    return isinstance(value, str) and not any(map(str.isdigit, value))
