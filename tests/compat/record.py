"""Writes the fixtures. They are what Habilis 0.1.0 made, so run this only with that version:

git worktree add ../old 619d12d
PYTHONPATH=../old/src:tests .ci/postgres .venv/bin/python tests/compat/record.py
"""

import asyncio
import json
import os
import re
import sqlite3
import subprocess
import tempfile
from contextlib import aclosing, closing, contextmanager
from pathlib import Path

from clusters import administer, scratch_database
from compat.interface import PARTS
from compat.snapshots import FIXTURES, habilis, restore_home

from habilis import Agent, Allow, tool
from habilis.testing import ScriptedModel, call
from habilis.worker import QueuedAgent

TAX = '''def tax(yen: int) -> int:
    """The consumption tax (消費税) on an amount."""
    return yen * {} // 100
'''
TAX_TEST = """from tax import tax


def test_{0}_percent():
    assert tax(100) == {0}
    assert tax(1000) == {0}0
"""
REPORT = '''from pathlib import Path


def report(text: str) -> str:
    """Write a text to a file."""
    Path("report.txt").write_text(text)
    return "report.txt"
'''
WHOAMI = '''# /// script
# [tool.habilis]
# hosts = ["shop.example"]
# secrets = ["SHOP_KEY"]
# read_only = true
# ///
import os


def whoami() -> int:
    """The length of the shop's key."""
    return len(os.environ["SHOP_KEY"])
'''
DOUBLE = '```python\ndef double(n: int) -> int:\n    """Twice a number."""\n    return 2 * n\n```'
DOUBLE_TESTS = "```python\nfrom double import double\n\n{}```".format(
    "".join(f"\ndef test_{n}():\n    assert double({n}) == {2 * n}\n" for n in (0, 3, 10))
)


@tool(needs_approval=True)
def pay(yen: int) -> str:
    return f"paid {yen}"


def use(name, **arguments):
    return call("use_tool", name=name, arguments=arguments)


def add(name, source, *flags):
    Path(f"{name}.py").write_text(source)
    habilis("tools", "add", f"{name}.py", *flags)


def write(name, text):
    text = text.replace(os.environ["HABILIS_HOME"], "@HOME@").replace(os.getcwd(), "@FOLDER@")
    (FIXTURES / name).write_text(text, encoding="utf-8")


def write_folder(name, folder, *patterns):
    paths = sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    files = {str(path.relative_to(folder)): path.read_text() for path in paths}
    write(name, json.dumps(files, indent=1, ensure_ascii=False) + "\n")


@contextmanager
def new_home():
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as folder:
        os.environ["HABILIS_HOME"] = home
        os.chdir(folder)
        yield Path(home)


def stock_library():
    for percent in (8, 10):
        Path("test_tax.py").write_text(TAX_TEST.format(percent))
        add("tax", TAX.format(percent), "--replace")
    add("report", REPORT)
    habilis("secrets", "set", "SHOP_KEY", stdin="not-a-real-key")
    add("whoami", WHOAMI, "--allow-host", "shop.example", "--allow-secret", "SHOP_KEY")
    habilis("tools", "grants", "whoami", "--always")


def record_home(home):
    (home / "config.toml").write_text("tool_seconds = 45\n")
    stock_library()
    add("tax", TAX.format(10), "--toolset", "keiri")
    order = {"name": "double", "signature": "(n: int) -> int", "requirement": "Twice a number."}
    build = {"writer_model": ScriptedModel(DOUBLE), "examiner_model": ScriptedModel(DOUBLE_TESTS)}
    plan = call("run_plan", code="yen = 1200\nyen + tax(yen)", keep_as="invoice")
    runs = {
        "built": ([call("make_tool", **order), use("double", n=4), "8"], build),
        "kept": ([plan, "1320"], {}),
        "report": ([use("report", text="March: 1320"), "Written."], {}),
        "paused_plan": ([call("run_plan", code="pay(tax(5000))")], {"tools": [pay]}),
    }
    ids = {}
    for name, (steps, options) in runs.items():
        result = Agent(ScriptedModel(*steps), **options).run_sync(f"Do the job: {name}")
        assert not any(call.error for call in result.calls), result
        ids[name] = result.conversation
    for name, claim in (("paused", "false"), ("paused_read_only", "true")):
        Path("whoami.py").write_text(WHOAMI.replace("shop.", "bank.").replace("true", claim))
        waiting = habilis("tools", "add", "whoami.py", "--toolset", "keiri", "--json", codes=(3,))
        ids[name] = json.loads(waiting)["conversation"]
    (home / "conversations.json").write_text(json.dumps(ids))
    habilis("tools", "export", "export", "--private")
    write_folder("export.json", Path("export"), "**/*")
    with closing(sqlite3.connect(home / "habilis.db")) as connection:
        write("home.sql", re.sub(r"\n +", " ", "\n".join(connection.iterdump())) + "\n")
    write_folder("home.json", home, "*.toml", "conversations.json", "secrets/*", "outputs/**/*")


async def queue_run():
    Path("bill.txt").write_text("500 yen")
    queue = QueuedAgent(allow=Allow(hosts=("shop.example",)))
    async with aclosing(queue.stream("Pay the bill", files=["bill.txt"])) as events:
        return (await anext(events)).conversation


def record_team(home, url):
    os.environ["HABILIS_DATABASE_URL"] = url
    (home / "secrets").mkdir()
    (home / "secrets/.seal").write_text("the signing key of a test's home")
    stock_library()
    model = ScriptedModel([call("pay", yen=1), call("pay", yen=2)])
    agent = Agent(model, tools=[pay], allow=Allow(secrets=("SHOP_KEY",)))
    ids = {"paused": agent.run_sync("Pay twice").conversation}
    asyncio.run(agent.resume(ids["paused"], {"c2": "yes"}))
    ids["queued"] = asyncio.run(queue_run())
    (home / "conversations.json").write_text(json.dumps(ids))
    write_folder("team_home.json", home, "conversations.json", "secrets/*")
    tables = administer(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    own = [f"--table={name}" for (name,) in tables if not name.startswith("procrastinate")]
    write("team.sql", pg_dump(url, *own))
    write("team_jobs.sql", pg_dump(url, "--data-only", "--table=procrastinate_jobs*"))
    del os.environ["HABILIS_DATABASE_URL"]


def pg_dump(url, *flags):
    command = ["pg_dump", url, "--column-inserts", "--no-owner", *flags]
    dump = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return re.sub(r"(?m)^(--.*|SET .*|\\.*|.*set_config.*|)\n", "", dump)


def record_interface():
    found = {}
    for name, part in PARTS.items():
        with new_home() as home:
            restore_home(home)
            found[name] = sorted(set(part()))
            write("interface.json", json.dumps(found, indent=0) + "\n")


if __name__ == "__main__":
    FIXTURES.mkdir(exist_ok=True)
    with new_home() as home:
        record_home(home)
    with new_home() as home, scratch_database(os.environ["HABILIS_TEST_DATABASE_URL"]) as url:
        record_team(home, url)
    record_interface()
