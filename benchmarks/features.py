"""The features that `ways_in.py` times, and the scripted model that plays them.

Each prepares a stage for a size, and returns an action that uses a way in and checks the result.
"""

import itertools
import json
import os
from textwrap import indent

import server

import bots
from habilis import RunRequest
from habilis.api.runtime import Runtime, result_of
from habilis.plans.saving import keep_from
from habilis.prompts import prompt
from habilis.settings import load_settings
from habilis.store import Journal
from habilis.testing import call
from habilis.transcript import Message

SQUARE = 'def square(n: int) -> int:\n    """A number squared."""\n    return n * n\n'
SALES = '''import csv
from pathlib import Path

def total_sales(file: Path) -> int:
    """Total the sales in a CSV file."""
    with file.open(newline="") as lines:
        rows = csv.reader(lines)
        column = next(rows).index("yen")
        return sum(int(row[column]) for row in rows)
'''
EXTRAS = itertools.count(1000)
SALE = "2030-01-31,Kanda branch,a box of twelve pencils,120\n"


def sum_source(name):
    """`sum7` adds 7 to a sum. Tools that behaved alike would be merged."""
    body = f'"""Sum, plus {name[3:]}."""\n    return sum(numbers) + {name[3:]}'
    return f"def {name}(numbers: list[int]) -> int:\n    {body}\n"


def sum_tests(name, count):
    case = "def test_{0}():\n    assert {1}([{0}, 2]) == {2}\n"
    cases = (case.format(n, name, n + 2 + int(name[3:])) for n in range(count))
    return "\n".join([f"from {name} import {name}\n", *cases])


def order_for(name, tests):
    """Its words are its own, or the forge would offer an earlier tool in its place."""
    requirement = f"Sum: {name} {name}_{tests}cases {os.urandom(4).hex()} {os.urandom(4).hex()}"
    contract = {"name": name, "signature": "(numbers: list[int]) -> int"}
    return contract | {"requirement": requirement, "first_call": {"numbers": [9000, 876]}}


def reply(request):
    if not request.tools:
        return colleague(request)
    if not isinstance(request.items[-1], Message):
        return request.last
    verb, _, rest = request.last.partition("\n")[0].partition(" ")
    match verb:
        case "Total":
            assert "total_sales(" in request.last, "Search did not offer the tool."
            file = request.last.split("Attached: ")[1].splitlines()[0]
            return call("run_plan", code=f"answer(str(total_sales({file!r})))")
        case "Build":
            return call("make_tool", **json.loads(rest))
        case "Plan":
            return call("run_plan", code=json.loads(rest))
    return f"Turn {sum(isinstance(item, Message) for item in request.items)}"


def colleague(request):
    name, _, tests = request.text.split("Sum: ")[1].split()[1].partition("_")
    examining = request.system.startswith(prompt("examiner")[:60])
    code = sum_tests(name, int(tests.removesuffix("cases"))) if examining else sum_source(name)
    return f"```python\n{code}```"


async def add(runtime, name, source, tests=""):
    order = {"name": name, "source": source, "tests": tests}
    result = await result_of(
        runtime.start(RunRequest(tool="add_tool", arguments=order, by_user=True))
    )
    assert result.status == "done", result


async def stock(stage):
    await add(stage.runtime, "sum0", sum_source("sum0"), sum_tests("sum0", 4))
    await add(stage.runtime, "square", SQUARE)
    await add(stage.runtime, "total_sales", SALES)


def expecting(wanted, act):
    async def action(way):
        got = await act(way)
        assert got == wanted, (type(way).__name__, got, wanted)

    return action


async def stored_call(stage, size):
    numbers = [*range(size)]
    return expecting(sum(numbers), lambda way: way.call("sum0", {"numbers": numbers}))


async def repeat(stage, rows):
    with (file := stage.folder / "sales.csv").open("w") as lines:
        lines.write("date,shop,item,yen\n")
        lines.writelines([SALE * 1000] * (rows // 1000))
    return expecting(str(120 * rows), lambda way: way.ask("Total the sales", files=[file]))


async def build(stage, tests):
    async def action(way):
        order = order_for(f"sum{(extra := next(EXTRAS))}", tests)
        asking = way.make(order) if hasattr(way, "make") else way.ask(f"Build {json.dumps(order)}")
        assert str(9876 + extra) in (said := await asking), said
        assert (await stage.runtime.toolset.store.require(order["name"])).tests.count(
            "def "
        ) == tests

    return action


async def routine(stage, calls):
    code = f"start = 0\nsum([square(start + n) for n in range({calls})])"
    planned = await stage.agent.run(f"Plan {json.dumps(code)}")
    journal = await Journal.load(stage.runtime.database, planned.conversation)
    await keep_from(stage.runtime.toolset, journal, "squares", description="Squares in a row.")
    wanted = sum(n * n for n in range(1, calls + 1))
    return expecting(wanted, lambda way: way.call("squares", {"start": 1}))


async def bot(stage, dishes):
    steps = indent(bots.PLAN.replace("answer(", "served.append("), "    ")
    code = f"served = []\nfor _ in range({dishes}):{steps}answer(str(served))"

    async def action(way):
        answer = await way.ask(f"Plan {json.dumps(code)}", bot="cook")
        assert answer.count("豚こま切れ肉 400 g") == dishes, answer

    return action


async def continuing(stage, turns):
    conversation = None
    for _ in range(turns):
        conversation = (await stage.agent.run("Go on", conversation=conversation)).conversation

    async def action(way):
        nonlocal turns
        turns += 1
        assert await way.ask("Go on", conversation=conversation) == f"Turn {turns}"

    return action


async def batch(stage, rows):
    def squares(way):
        file = stage.folder / f"{os.urandom(4).hex()}.csv"  # Rows of a known file are not redone.
        file.write_text("\n".join(["n", *map(str, range(rows))]))
        return way.batch("square", file)

    return expecting(sum(n * n for n in range(rows)), squares)


async def importing(stage, tools):
    (folder := stage.folder / "tools").mkdir()
    for name in (f"sum{number}" for number in range(1, tools + 1)):
        (folder / f"{name}.py").write_text(sum_source(name))
        (folder / f"test_{name}.py").write_text(sum_tests(name, 4))

    async def action(way):
        await way.tools("import", folder, toolset="imported")
        library = Runtime(load_settings(**stage.store, toolset="imported")).toolset
        assert len(await library.store.all()) == tools

    return action


async def exporting(stage, tools):
    async def action(way):
        await way.tools("export", folder := stage.folder / os.urandom(4).hex(), toolset="imported")
        assert len([*folder.rglob("test_sum*.py")]) == tools

    return action


async def searching(stage, tools):
    await server.fill(stage.store["home"], tools - len(await stage.runtime.toolset.store.all()))

    async def action(way):
        assert "convert_invoice" in await way.search("convert an invoice")

    return action


async def listing(stage, tools):
    return expecting(tools, lambda way: way.count())


async def helping(stage, size):
    async def action(way):
        assert "Commands:" in await way.help()

    return action
