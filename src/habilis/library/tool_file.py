"""Reading a tool's file without running it."""

import ast
import keyword
import re
import sys
import warnings
from importlib.util import decode_source
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from habilis.constants import BUILT_INS, NO_TOOL
from habilis.errors import NotAdmitted, UsageError
from habilis.library.secrets import SECRET_NAME
from habilis.library.version import Contract, Needs, Version, declaring_utf8
from habilis.sandbox.hosts import checked_host
from habilis.text import Text

MAX_CHARACTERS = 200_000
# Within these two, `ast.unparse` can write a tree out again.
MAX_DEPTH, MAX_NUMBER_BITS = 100, 14_000
# The block's syntax is PEP 723's. One that never ends matches too, so that it is read only once.
_HEADER = re.compile(r"(?m)^# /// script\n(?P<content>((?!# ///$)#( .*)?\n)*)(?P<end># ///$)?")
RESERVED_NAMES = frozenset({*BUILT_INS, "add_tool"})
_TAKEN_MODULES = sys.stdlib_module_names | {"pytest", "conftest", "msgspec", "habilis", "fetch"}


class _Declared(msgspec.Struct, forbid_unknown_fields=True):
    hosts: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    read_only: bool = False
    requests: tuple[str, ...] = ()


class _ToolTable(msgspec.Struct):
    habilis: _Declared = msgspec.field(default_factory=_Declared)


class _Header(msgspec.Struct):
    dependencies: tuple[str, ...] = ()
    tool: _ToolTable = msgspec.field(default_factory=_ToolTable)


class ToolFile(NamedTuple):
    """A tool's source, with its function and what its header declares."""

    name: str
    source: str
    function: ast.FunctionDef | ast.AsyncFunctionDef
    needs: Needs
    requests: tuple[str, ...]


def check_name(name: str) -> None:
    """Raise NotAdmitted for a name that no tool can have."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name) or keyword.iskeyword(name):
        raise NotAdmitted(
            Text(
                "{name!r} is not a valid tool name: use up to 64 ASCII letters, digits and _.",
                name=name,
            )
        )
    if name in RESERVED_NAMES:
        raise NotAdmitted(Text("{name} is the name of a built-in tool. Choose another.", name=name))
    if name in _TAKEN_MODULES or name.startswith("test"):
        raise NotAdmitted(
            Text("{name!r} clashes with a Python module or a test. Rename it.", name=name)
        )


def check_new_name(name: str) -> None:
    """Refuse a name that a tool which is already stored may keep, but that no new one may take."""
    check_name(name)
    if name == NO_TOOL:
        raise NotAdmitted(
            Text("{name} is reserved: a model says it to call no tool. Choose another.", name=name)
        )


def parse(source: str, what: Text | str) -> ast.Module:
    """Parse Python source of bounded size and depth. Raises NotAdmitted."""
    if len(source) > MAX_CHARACTERS:
        raise NotAdmitted(
            Text(
                "{what} is longer than {max_characters:,} characters.",
                what=what,
                max_characters=MAX_CHARACTERS,
            )
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise NotAdmitted(
            Text("{what} is not valid Python: {error}", what=what, error=error)
        ) from error
    _check_extent(tree, what)
    return tree


def _check_extent(tree: ast.Module, what: Text | str) -> None:
    waiting: list[tuple[ast.AST, int]] = [(tree, 0)]
    for node, depth in waiting:
        if depth > MAX_DEPTH:
            raise NotAdmitted(
                Text(
                    "{what} nests or chains more than {max_depth} deep",
                    what=what,
                    max_depth=MAX_DEPTH,
                )
            )
        if not isinstance(node, ast.Constant):
            for child in ast.iter_child_nodes(node):
                is_elif = isinstance(node, ast.If) and node.orelse == [child]
                waiting.append((child, depth + (not is_elif)))
        elif isinstance(node.value, int) and node.value.bit_length() > MAX_NUMBER_BITS:
            raise NotAdmitted(
                Text(
                    "{what} has a number of more than {max_number_bits:,} bits",
                    what=what,
                    max_number_bits=MAX_NUMBER_BITS,
                )
            )


def read_files(file: Path) -> dict[str, Any]:
    """Read `NAME.py` and the `test_NAME.py` beside it, as arguments for `add_tool`."""
    source = read_source(file)
    tests = file.with_name(f"test_{file.name}")
    return {
        "name": file.stem,
        "source": source,
        "tests": read_source(tests) if tests.exists() else "",
    }


def read_source(path: Path) -> str:
    """Read a Python file in the encoding that it declares. Raises UsageError."""
    try:
        if not path.is_file():
            raise UsageError(Text("There is no file {path}.", path=path))
        fits = path.stat().st_size <= 4 * MAX_CHARACTERS  # A character has up to four bytes.
        text = decode_source(path.read_bytes()) if fits else ""
    except (OSError, SyntaxError, UnicodeError, LookupError) as error:
        raise UsageError(
            Text("Cannot read {path} as Python source: {error}", path=path, error=error)
        ) from error
    if not fits or len(text) > MAX_CHARACTERS:
        raise UsageError(
            Text(
                "{path} is longer than {max_characters:,} characters.",
                path=path,
                max_characters=MAX_CHARACTERS,
            )
        )
    return declaring_utf8(text)


def read_tool(name: str, source: str) -> ToolFile:
    """Parse a tool's file. Raises NotAdmitted with what its author has to change."""
    check_name(name)
    functions = {
        node.name: node
        for node in parse(source, f"{name}.py").body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    }
    if name not in functions:
        raise NotAdmitted(
            Text("{name}.py must define the function {name} at its top level.", name=name)
        )
    if not ast.get_docstring(functions[name]):
        raise NotAdmitted(
            Text("{name} needs a docstring: that is how it will be found.", name=name)
        )
    header = _read_header(source)
    declared = header.tool.habilis
    needs = Needs(header.dependencies, declared.hosts, declared.secrets, declared.read_only)
    return ToolFile(name, source, functions[name], checked_needs(needs), declared.requests)


def contract_of(version: Version) -> Contract:
    """Return a version's contract. An added file has only its signature and docstring for one."""
    signature = signature_of(read_tool(version.name, version.source).function)
    return version.contract or Contract(signature, version.spec.description, version.needs)


def signature_of(function: ast.FunctionDef | ast.AsyncFunctionDef) -> str:
    """Write a function's signature with no name, such as `(year: int) -> bool`."""
    returns = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    return f"({ast.unparse(function.args)}){returns}"


def checked_needs(needs: Needs) -> Needs:
    for secret in needs.secrets:
        if not SECRET_NAME.fullmatch(secret):
            raise NotAdmitted(
                Text(
                    "{secret!r} is not a valid name for a secret. Use one like SHOP_API_KEY.",
                    secret=secret,
                )
            )
    return msgspec.structs.replace(needs, hosts=tuple(map(checked_host, needs.hosts)))


def _read_header(source: str) -> _Header:
    import tomllib  # Slow to import, and running a stored tool reads no header.

    blocks = [match["content"] for match in _HEADER.finditer(source) if match["end"]]
    if len(blocks) > 1:
        raise NotAdmitted(Text("There is more than one `# /// script` header."))
    text = "\n".join(line[2:] for block in blocks for line in block.split("\n"))
    try:
        return msgspec.convert(tomllib.loads(text), _Header)
    except (ValueError, RecursionError) as error:
        raise NotAdmitted(
            Text("The `# /// script` header is wrong: {error}", error=error)
        ) from error
