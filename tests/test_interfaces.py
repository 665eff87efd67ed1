"""The command line, the servers and batches work through the API, in ways import-linter misses."""

import ast
import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CONTRACTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"][
    "contracts"
]
[CONTRACT] = [contract for contract in CONTRACTS if contract.get("id") == "interfaces"]
# Attributes that lead from the API's objects to what lies below it.
INTERNALS = {"database", "journal", "postgres", "resources", "run_config", "catalog"}
SQL = re.compile(r"\b(SELECT .* FROM|INSERT INTO|UPDATE \w+ SET|DELETE FROM)\b")


def is_offence(node):
    match node:
        case ast.ImportFrom(module=module):  # Those for type checkers too.
            return ".".join(module.split(".")[:2]) in CONTRACT["forbidden_modules"]
        case ast.Attribute(attr="toolset"):
            return "runtime" in ast.unparse(node.value).rpartition(".")[2]
        case ast.Attribute(attr=name):
            return name in INTERNALS
        case ast.Constant(value=str(text)):
            return bool(SQL.search(text))
    return False


@pytest.mark.parametrize("interface", CONTRACT["source_modules"])
def test_an_interface_holds_no_sql_and_reaches_no_internals(interface):
    folder = ROOT / "src" / interface.replace(".", "/")
    files = [*folder.rglob("*.py")] or [folder.with_suffix(".py")]
    offences = [
        f"{file.name}:{node.lineno}"
        for file in files
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if is_offence(node)
    ]
    assert offences == []
