"""Questions and errors come from one catalogue, and can be rendered in another language."""

import ast
import pickle
import re
from pathlib import Path
from string import Formatter
from typing import get_args

import msgspec
import pytest
from babel.messages.pofile import read_po
from catalogue import SOURCE, TEMPLATE, extracted

import habilis
from habilis import Allow, Question, ToolError, UsageError
from habilis.entries import QuestionKind, Subject
from habilis.questions import wording
from habilis.team.messages import Failure
from habilis.testing import ScriptedModel
from habilis.text import Text, _read_po, catalogue, joined, render

CATALOGUES = sorted(TEMPLATE.parent.glob("*.po"))
# Instructions that only a model reads, and the mock provider's imitations of real ones' errors.
FOR_MODELS = {"STILL_RUNNING"}
MOCK_PROVIDER = SOURCE / "testing"


def messages_in(file: Path):
    with file.open("rb") as stream:
        return [message for message in read_po(stream, abort_invalid=True) if message.id]


def placeholders(template: str) -> set[tuple[str, ...]]:
    return {tuple(field) for _, *field in Formatter().parse(template) if field[0] is not None}


@pytest.fixture(scope="module")
def modules() -> dict[Path, ast.Module]:
    files = [file for file in SOURCE.rglob("*.py") if not file.is_relative_to(MOCK_PROVIDER)]
    return {file: ast.parse(file.read_text(encoding="utf-8")) for file in files}


def calls_of(names: set[str], tree: ast.AST) -> list[ast.Call]:
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    return [call for call in calls if ast.unparse(call.func).split(".")[-1] in names]


def error_classes(modules: dict[Path, ast.Module]) -> set[str]:
    nodes = [node for tree in modules.values() for node in tree.body]
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    names = {"HabilisError"}
    while more := {c.name for c in classes if names & set(map(ast.unparse, c.bases))} - names:
        names |= more
    return names


def prose_in(node: ast.AST, assigned: dict[str, list[ast.expr]]) -> list[str]:
    """Find the words in an expression, or a variable that it names, that are in no template."""
    if isinstance(node, ast.Constant):
        is_prose = isinstance(node.value, str) and re.search("[A-Za-z] | [a-z]", node.value)
        return [node.value] if is_prose else []
    if isinstance(node, ast.Name):
        values = [] if node.id in FOR_MODELS else assigned.get(node.id, [])
        return [words for value in values for words in prose_in(value, {})]
    if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
        (".removeprefix", ".to_model")
    ):
        return prose_in(node.func, assigned)
    is_text = isinstance(node, ast.Call) and ast.unparse(node.func) == "Text"
    children = node.keywords if is_text else ast.iter_child_nodes(node)
    return [words for child in children for words in prose_in(child, assigned)]


def prose_in_errors(tree: ast.Module, errors: set[str]) -> set[str]:
    found = set()
    for function in ast.walk(tree):
        if not isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        assigned: dict[str, list[ast.expr]] = {}
        for node in [*tree.body, *ast.walk(function)]:
            if isinstance(node, ast.Assign):
                assigned.setdefault(ast.unparse(node.targets[0]), []).append(node.value)
        for call in calls_of(errors | {"type(error)"}, function):
            found |= {words for argument in call.args for words in prose_in(argument, assigned)}
    return found


def test_the_template_file_is_current():
    assert TEMPLATE.read_text(encoding="utf-8") == extracted(), "Run scripts/messages."


def test_no_error_has_words_outside_the_catalogue(modules):
    errors = error_classes(modules)
    found = {file: prose_in_errors(tree, errors) for file, tree in modules.items()}
    assert {file: words for file, words in found.items() if words} == {}


@pytest.mark.parametrize(
    "body",
    [
        'raise UsageError(f"No tool {name}.")',
        'message = "It is gone."; raise UsageError(message)',
        'raise UsageError(Text("It {state}.", state="is gone"))',
    ],
)
def test_words_outside_the_catalogue_are_noticed(body):
    assert prose_in_errors(ast.parse(f"def check(name): {body}"), {"UsageError"})


def test_every_text_has_a_literal_template_and_exactly_its_fields(modules):
    for file, tree in modules.items():
        if file in (SOURCE / "text.py", SOURCE / "cli/screen.py", SOURCE / "gate/error_text.py"):
            continue  # These rebuild a Text from its parts, or use Rich's.
        for call in calls_of({"Text"}, tree):
            [template] = call.args
            assert isinstance(template, ast.Constant), (file, call.lineno)
            names = {name for name, _, _ in placeholders(template.value)}
            assert names == {keyword.arg for keyword in call.keywords}, (file, call.lineno)


@pytest.mark.parametrize("file", CATALOGUES, ids=lambda file: file.stem)
def test_a_translation_has_a_current_template_and_exactly_its_fields(file):
    templates = {message.id for message in messages_in(TEMPLATE)}
    finished = {m.id: m.string for m in messages_in(file) if m.string and not m.fuzzy}
    assert finished and catalogue(file.stem) == finished
    assert finished.keys() - templates == set()
    for template, translation in finished.items():
        assert placeholders(translation) == placeholders(template)


def test_unfinished_translations_are_left_out():
    entries = [
        '#, fuzzy\nmsgid "a"\nmsgstr "x"',
        'msgid "b"\nmsgstr ""',
        '#~ msgid "c"\n#~ msgstr "x"',
        '#: d.py\nmsgid ""\n"d\\n"\n"e"\nmsgstr "\\"x\\""\n',
    ]
    assert _read_po("\n\n".join(entries)) == {"d\ne": '"x"'}


def test_every_question_is_translated_into_japanese():
    asked = {m.id for m in messages_in(TEMPLATE) if ("questions.py", None) in m.locations}
    assert asked and asked - catalogue("ja").keys() == set()


EXAMPLE = {"example": {"n": 2}, "result": 4}
# The English is pinned because it is digested into the topics of stored questions.
QUESTIONS = [
    ("call", Allow(), Subject(), "Run tax(yen=5)?"),
    (
        "library_call",
        Allow(hosts=("a.test",), write=("/d", "/old", "/new")),
        Subject(folders=("/d",), files=("/old",)),
        "Run tax(yen=5)? It can change things at a.test. It may write and overwrite files in /d. "
        "It may overwrite /old. It may write /new. Always lets later calls overwrite there too. "
        "Earlier content is kept.",
    ),
    (
        "mcp_call",
        Allow(),
        Subject(server="s", server_location="npx s"),
        "Run tax(yen=5)? It runs on the MCP server s (npx s), outside the sandbox.",
    ),
    (
        "repeat_call",
        Allow(),
        Subject(),
        "Run tax(yen=5)? An earlier try did not finish, and may have taken effect. Check that "
        "first.",
    ),
    (
        "grant",
        Allow(("a.test", "localhost"), ("localhost",), ("six",), ("KEY",), write=("/d",)),
        Subject(changed=True),
        "tax has changed. Allow it to:\n- install six\n- connect to a.test (calls will ask)\n"
        "- connect to localhost, on this machine or a private network (calls will ask)\n"
        "- read the secret KEY\n- write in /d",
    ),
    (
        "grant",
        Allow(hosts=("a.test",)),
        Subject(read_only=True),
        "tax wants to:\n- connect to a.test (it says it only reads, so calls will not ask, and "
        "are repeated after an outage)",
    ),
    (
        "private_hosts",
        Allow(("a.test",), ("a.test",)),
        Subject(addresses={"a.test": "10.0.0.1"}),
        "tax also wants to:\n- connect to a.test, at the private address 10.0.0.1",
    ),
    (
        "keep_always",
        Allow(write=("/old",)),
        Subject(),
        "Let the repaired tax go on running without asking each time? It may replace /old.",
    ),
    ("replace_routine", Allow(), Subject(routine="r"), "Replace the routine r?"),
    (
        "bot_module",
        Allow(),
        Subject(bot="b", module="/b.py"),
        "The bot b, which you did not name or install, runs /b.py with your full rights. Hand "
        "over to it?",
    ),
    (
        "replace_example",
        Allow(),
        Subject(**EXAMPLE, earlier_result=None),
        "Is it right that tax(n=2) returns 4? An earlier example says null.",
    ),
    (
        "overrule_test",
        Allow(),
        Subject(**EXAMPLE, tests=("test_n",)),
        "Is it right that tax(n=2) returns 4? The test test_n says otherwise, and would go.",
    ),
    (
        "drop_case",
        Allow(),
        Subject(problem="{n}"),
        "The repair goes against an earlier case: {n}. Drop that case?",
    ),
    (
        "drop_tests",
        Allow(),
        Subject(results=("x", "y")),
        "The repaired tax fails stored tests. Are these results right, and the tests to go?\n"
        "- x\n- y",
    ),
]


def test_every_kind_of_question_has_an_example():
    assert {kind for kind, *_ in QUESTIONS} == set(get_args(QuestionKind)) - {"other"}


@pytest.mark.parametrize(("kind", "needs", "subject", "english"), QUESTIONS)
def test_a_stored_question_is_rendered_from_its_fields(kind, needs, subject, english):
    asked = Question("1", "tax", "", "", "", False, kind, {"yen": 5}, needs, subject)
    stored = msgspec.json.decode(msgspec.json.encode(asked), type=Question)
    assert str(wording(stored)) == stored.render("en") == english
    japanese = stored.render("ja")
    assert re.search("[ぁ-ん]", japanese)
    assert not re.search("[a-z]+ [a-z]+ [a-z]+", japanese)


def test_a_question_with_no_kind_keeps_its_text():
    assert Question("1", "tax", "", "Run {it}?").render("ja") == "Run {it}?"


async def test_a_real_error_has_fields_and_is_rendered_in_japanese(tmp_path):
    async with habilis.Agent(model=ScriptedModel(), home=tmp_path / "home") as agent:
        with pytest.raises(UsageError) as raised:
            await agent.run("Read it.", files=["{gone}.csv"])
    error = pickle.loads(pickle.dumps(raised.value))
    assert str(error.text.fields["given"]) == "{gone}.csv"
    assert error.args == (str(error),) == (error.render("fr"),)
    for language in ("ja", "ja_JP.UTF-8", "JA-jp"):
        assert error.render(language).startswith("{gone}.csv を添付できません。")


def test_nested_texts_and_errors_are_translated_too():
    empty = Text("The request is empty.")
    outer = Text("A setting is wrong: {error}", error=UsageError(empty))
    lines = render(joined("\n", [outer, "", "{x}"]), "ja").splitlines()
    assert lines == ["設定に誤りがあります：依頼が空です。", "{x}"]


def test_an_error_with_a_plain_string_is_left_alone():
    error = ToolError("The request is empty.")
    assert error.text == error.render("ja") == str(error) == "The request is empty."


def test_a_message_that_was_masked_does_not_come_back_in_translation():
    error = ToolError(Text("There is no file {path}.", path="hunter2"))
    error.args = ("There is no file ***.",)
    assert error.render("ja") == "There is no file ***."


@pytest.mark.parametrize(
    "text",
    [
        Text("There is no file {path}.", path=Path("/a")),
        Text("The budget of ${limit:g} is spent (${spent:.4f}).", limit=1, spent=1.5),
        Text("A setting is wrong: {error}", error=UsageError(Text("The request is empty."))),
    ],
)
def test_an_error_from_a_worker_keeps_its_fields(text):
    sent = msgspec.json.encode(Failure.of(UsageError(text)))
    error = msgspec.json.decode(sent, type=Failure).as_error()
    assert error.render("ja") == render(text, "ja") != str(text)


def test_an_error_from_a_worker_keeps_its_message_when_a_field_cannot_travel():
    text = Text("It is {value!r}.", value=[1])
    assert str(Failure.of(UsageError(text)).as_error()) == "It is [1]."
