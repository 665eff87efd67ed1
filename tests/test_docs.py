import ast
import inspect
import re
import runpy
import shlex
from pathlib import Path

import pytest
from samples import MORE_TESTS, NAIVE, RIGHT, TESTS, fenced, header, leap_tests
from web.support import TOKEN, running

from habilis import Library
from habilis.testing import ScriptedModel, call

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def blocks(page, language="python"):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"))


async def run_examples(page):
    assert blocks(page)
    for block in blocks(page):
        code = compile(block, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(pending := eval(code, {"__name__": __name__})):
            await pending


async def test_the_python_examples_run(served, capsys):
    served(
        *(call("add", a=3, b=5), "8", "16"),
        *(call("invoice", order=7), "Written."),
        *("Hello", '{"country": "Japan", "city": "Tokyo"}'),
        *(call("pay", payee="Sato", yen=500), "Paid.", call("pay", payee="Kato", yen=300), "Paid."),
        *(call("salary", name="Sato"), "I may not say."),
        *("Noted.", "Noted.", "1234", "Goodbye"),
    )
    await run_examples("docs/python.md")
    printed = capsys.readouterr().out
    assert (
        'pay(payee="Sato", yen=500)' in printed
        and "\nHello\n" in printed
        and printed.endswith("Goodbye\n")
    )


@pytest.mark.parametrize(
    ("page", "requests"),
    [("docs/bots.md", 1), ("docs/models.md", 0)],
)
async def test_other_pages_examples_run(served, monkeypatch, page, requests):
    model, *_ = served("はい")
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    Path("bots").symlink_to(ROOT / "bots")
    await run_examples(page)
    assert len(model.requests) == requests


@pytest.mark.parametrize("page", ["README.md", "README.ja.md"])
async def test_the_readmes_python(served, capsys, page):
    served("Yes.", writer=[fenced(RIGHT)], examiner=[fenced(TESTS)])
    await run_examples(page)
    assert capsys.readouterr().out == "Yes.\nFalse\n"


def test_the_library_pages_tool_and_commands(habilis):
    Path("tax.py").write_text(blocks("docs/library.md")[0], encoding="utf-8")
    commands = re.findall(r"\$ habilis (.*)", blocks("docs/library.md", "console")[0])
    _, ran, found = (habilis(*shlex.split(command)).out for command in commands)
    assert ran == "120\n" and found.startswith("tax(")


async def test_the_library_pages_python(served, capsys):
    tool, *examples = blocks("docs/library.md")
    Path("tax.py").write_text(tool, encoding="utf-8")
    Path("price.py").write_text(
        header(hosts=["shop.example"]) + tool.split("///\n")[-1].replace("tax(", "price(")
    )
    first = leap_tests(plain=(2023, False), fourth=(2024, True))
    served(writer=[fenced(NAIVE), fenced(RIGHT)], examiner=[fenced(first), fenced(MORE_TESTS)])
    for example in examples:
        code = compile(example, "library.md", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(pending := eval(code, {})):
            await pending
    assert capsys.readouterr().out.startswith("120\n['tax']\n")
    assert await Library(toolset="keiri").run("is_leap", {"year": 1900}) is False
    assert await Library().names() == ["price"]


def test_the_bots_pages_manifest_asks_before_it_acts(habilis, served):
    Path("lamp.yaml").write_text(blocks("docs/bots.md", "yaml")[0])
    served(call("switch", state="on"))
    assert habilis("run", "Lamp on", "--bot", "lamp.yaml").code == 3


async def test_the_plans_pages_plan(team):
    def total(file: str, month: str):
        return 120_000

    def post(text: str): ...

    crew = team(call("run_plan", code=blocks("docs/plans.md")[0]), tools=[total, post])
    assert (await crew.agent.run("Sales?")).answer == "Sales for 2026-03: 120,000 yen"


def test_the_server_pages_client(capsys):
    with running({"model": ScriptedModel("No.")}) as api:
        example = blocks("docs/server.md")[0].replace("http://127.0.0.1:8642", api.url)
        exec(example, names := {"token": TOKEN})
        names["client"].close()
    assert capsys.readouterr().out == "No.\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|data:)([^)#]*)#?([^)]*)\)", prose(page))
    targets = [(page.parent / path if path else page, anchor) for path, anchor in links]
    assert [target for target, _ in targets if not target.exists()] == []
    assert [
        (to.name, anchor) for to, anchor in targets if anchor and anchor not in anchors(to)
    ] == []


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_references_are_current():
    pages = runpy.run_path(str(ROOT / "scripts/reference.py"))["pages"]()
    stale = [page.name for page, text in pages.items() if page.read_text(encoding="utf-8") != text]
    assert stale == [], "Run scripts/reference, and commit what it changes."
