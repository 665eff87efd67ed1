"""Python that a model or a stranger wrote, which is read and never run."""

import ast
import json
from contextlib import suppress

import pytest
from hypothesis import strategies as st
from properties.fuzzing import JSON, given, made_of

from habilis.errors import NotAdmitted, ToolError
from habilis.forge import contract
from habilis.library import secrets, test_files
from habilis.library.mutation import mutants
from habilis.library.tool_file import parse, read_tool
from habilis.plans.saving import schema_for
from habilis.plans.script import Script
from habilis.sandbox import hosts

TOOL = 'def f():\n    "Does it."\n'
ATOMS = [
    "0",
    "7",
    "-2.5",
    "'語'",
    "'''a\nb'''",
    "None",
    "b'x'",
    "1j",
    "...",
    "1e999",
    "x",
    "f'{x}語'",
]
FORMS = [
    "[{}, {}]",
    "({}, {})",
    "{{{}: {}}}",
    "{{{}, {}}}",
    "({} + {})",
    "({} < {})",
    "min({}, {})",
]
EXPRESSIONS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner),
    max_leaves=4,
)
STATEMENTS = st.builds(
    str.format, st.sampled_from(["a = {}", "b: int = {}", "c = {}; d = 7", "g({})"]), EXPRESSIONS
)
CODE = st.builds(
    str.join, st.sampled_from(["\n", "\r\n", "\n\f"]), st.lists(STATEMENTS, max_size=4)
)
HEADER = made_of(
    *("# /// script\n", "# ///\n", "#\n", "# [tool.habilis]\n", "# tool = 1\n", "# x = [\n", "\n"),
    *('# hosts = ["A.com"]\n', '# hosts = ["*"]\n', '# secrets = ["1"]\n', "# read_only = 1\n"),
    most=6,
)
HOSTS = made_of("a", "b", "a.b", ".", "*.", "-", ":", ":80", ":８", "[::1]", "/", "@", "\n", most=5)


@given(HEADER)
def test_a_header_is_refused_or_gives_only_what_it_declares(header):
    with suppress(NotAdmitted):
        needs = read_tool("f", f"# /// script\n{header}# ///\n{TOOL}").needs
        assert needs.hosts in ((), ("a.com",) * ("A.com" in header))
        assert not needs.secrets and not needs.read_only


@given(st.lists(made_of("a: int", "b: 'Path' = ", "c", "*", "/", "1", "#", "\n", most=2)), CODE)
def test_a_signature_is_refused_or_settles_and_is_kept(parameters, tail):
    with suppress(ToolError):
        contract.normalized(f"() -> int: pass\n{tail}\ndef g()")
    try:
        shown = contract.normalized(f"def f({', '.join(parameters)}) -> int:")
    except ToolError:
        return
    assert contract.normalized(shown) == shown
    contract.check_kept(shown, ast.parse(f"def f{shown}: ...").body[0])


TESTS = made_of(
    "def test_a():\n    assert 1\n",
    "@mark\ndef test_a_more(): pass\n",
    "async def test_b():\n    pass\n",
    "class TestC:\n    def test_a(self): pass\n",
    "x = '\u2028'\n\f\n",
    most=5,
)


def names_of(tests):
    return [node.name for node in ast.parse(tests).body if hasattr(node, "name")]


@given(TESTS, TESTS)
def test_added_tests_hide_none_and_can_be_taken_out_again(tests, more):
    added = test_files.renamed_apart(more, tests)
    whole = test_files.joined(tests, added)
    assert len(set(names_of(whole))) == len(set(names_of(tests))) + len(names_of(more))
    assert names_of(test_files.without(whole, test_files.names_in(added))) == names_of(tests)


@given(CODE)
def test_a_plan_keeps_its_lines_and_literals_when_they_are_lifted(code):
    script = Script(code)
    assert script.body.count("\n") == script.code.count("\n")
    assert len(ast.parse(script.body).body) == len(ast.parse(code).body)
    assert schema_for(script.parameters, [], [])["properties"].keys() == script.parameters.keys()
    if 7 in script.literals():
        assert script.with_parameters({"n": "7"}).parameters["n"] == 7


@given(CODE)
def test_every_mutant_is_python(code):
    for mutant in mutants(code):
        assert len(ast.parse(mutant.source).body) == len(ast.parse(code).body)


@pytest.mark.parametrize("code", ["1" + "+1" * 900, "0x" + "f" * 5000], ids=["deep", "number"])
def test_code_that_could_not_be_written_out_again_is_refused(code):
    with pytest.raises(NotAdmitted, match="more than"):
        parse(code, "It")


def test_a_long_run_of_elif_is_not_nesting():
    assert mutants("if x == 0: pass\n" + "elif x: pass\n" * 400, limit=1)


@given(HOSTS, HOSTS)
def test_a_host_is_plain_and_covers_no_other_domain(granted, wanted):
    with suppress(NotAdmitted):
        assert hosts.checked_host(granted).isascii() and not set(granted) & set("/@\n")
        assert hosts.covers([granted], granted)
        if hosts.covers([granted], hosts.checked_host(wanted)):
            assert f".{granted.removeprefix('*.')}" in f".{wanted}"


@given(st.text('XY/+ "\\é\n', min_size=4, max_size=12), st.text("XYz "), JSON)
def test_no_spelling_of_a_secret_survives(secret, around, other):
    masks = secrets.masks({"k": f"Q{secret}"})
    value = [{around + spelling: [spelling + around]} for spelling in masks]
    masked = secrets.replace_in([value, 1], masks)
    assert "Q" not in json.dumps(masked)
    if "Q" not in json.dumps(other):
        assert secrets.replace_in(other, masks) == other
