import asyncio
import csv
import json
from pathlib import Path

import openpyxl
import pytest
from samples import RIGHT, TESTS, add, direct, runtime

from habilis import Agent, Budget, ModelError, UsageError, tool
from habilis.batch import Batch, PromptTask, ToolTask, files_matching, read_table
from habilis.batch.output import write_results
from habilis.store import conversations
from habilis.testing import ScriptedModel, call

SIZE = '''
from pathlib import Path

def size(receipt: Path, unit: str = "B") -> str:
    """A file's size."""
    return f"{len(receipt.read_bytes())} {unit}"
'''


def saved(text, name="in.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return Path(name)


def echo(request):
    return request.items[0].text.partition("\n\n<context>")[0]


async def prompted(model, text, prompt="{n}", tools=(), restart=False, **options):
    task = PromptTask(Agent(model, tools=tools, library=False), prompt)
    batch = Batch(task, read_table(saved(text), task.wanted), **options)
    await batch.run(restart=restart)
    return batch


async def called(name, path, fixed=None):
    task = ToolTask(runtime(), (await runtime().toolset.get(name)).spec, fixed or {})
    batch = Batch(task, read_table(path, task.wanted))
    await batch.run()
    return batch.outcomes


def results(batch):
    return [each.result or each.status for each in batch.outcomes]


async def test_rows_and_direct_calls_do_not_crowd_out_chats():
    model, database = ScriptedModel(*[echo] * 3), runtime().database
    chat = await Agent(model, library=False).run("hello")
    called = await direct("missing", {})
    assert results(await prompted(model, "n\na\nb\n")) == ["a", "b"]
    listed = [each.conversation for each in await conversations.recent(database, 2)]
    assert listed == [called.conversation, chat.conversation]
    assert (await conversations.recent(database, 1, chats_only=True))[0].request == "hello"
    assert await conversations.requests(database) == ["hello"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("名前,Unit price\n佐藤商店,12\n鈴木工業,3\n", "utf-8"),
        ("名前,Unit price\r\n佐藤商店,12\r\n,\r\n鈴木工業,3\r\n\r\n", "utf-8-sig"),
        ("名前,Unit price\r\n佐藤商店,12\r\n鈴木工業,3\r\n", "cp932"),
        ("名前\tUnit price\r\n佐藤商店\t12\r\n鈴木工業\t3\r\n", "utf-16"),
        ('sep=;\n名前;Unit price;\n"佐藤商店";12;\n鈴木工業;3;\n', "utf-8"),
        ("Sales, March\n\n名前;Unit price\r佐藤商店;12\r鈴木工業;3", "utf-8"),
    ],
)
def test_tables_are_read_as_spreadsheets_save_them(text, encoding):
    table = read_table(saved(text, encoding=encoding), ["名前", "unit_price"])
    assert [row.values for row in table.rows] == [
        {"名前": "佐藤商店", "Unit price": "12"},
        {"名前": "鈴木工業", "Unit price": "3"},
    ]


def test_a_workbook_and_a_single_column_are_read():
    book = openpyxl.Workbook()
    for row in (["Title"], [], ["year", "note"], [2024, None]):
        book.active.append(row)
    book.save("in.xlsx")
    assert read_table(Path("in.xlsx"), []).rows == [(4, {"year": "2024", "note": ""}, "")]
    rows = read_table(saved('text\na; b\n"c, d\ne"\n'), []).rows
    assert [row.values["text"] for row in rows] == ["a; b", "c, d\ne"]


@pytest.mark.parametrize(
    ("text", "name", "reason"),
    [
        ("a,b\n1,2\n", "in.csv", "no column year. Its header reads: a, b"),
        ("year,Year\n1,2\n", "in.csv", "two columns"),
        ("year\n", "in.csv", "no rows"),
        ("", "in.csv", "no rows"),
        ('[{"year": 1}]', "in.json", "not JSON Lines"),
        ("\0\1\2\0\0\0\3", "in.csv", "not text"),
    ],
)
def test_an_unusable_file_is_refused_with_the_cause(text, name, reason):
    with pytest.raises(UsageError, match=reason):
        read_table(saved(text, name), ["year"])


async def test_bad_rows_are_reported_in_their_place():
    await add("is_leap", RIGHT, TESTS)
    outcomes = await called("is_leap", saved('year,x\n 02024,a\nsoon,b\n1,2,3\n,c\n1900\n"7,\n8'))
    assert [(each.row.line, each.status, each.result) for each in outcomes] == [
        (2, "done", True),
        *((line, "failed", None) for line in (3, 4, 5)),
        (6, "done", False),
        (7, "failed", None),
    ]
    assert "soon" in outcomes[1].error and "more cells" in outcomes[2].error
    assert "lines 7-8" in outcomes[5].error
    outcomes = await called("is_leap", saved('{"year": 2000}\n{"year"\n[1]\n{}\n', "in.jsonl"))
    assert [each.status for each in outcomes] == ["done", "failed", "failed", "failed"]


async def test_cells_become_values_only_where_one_reading_is_possible():
    source = '''
    from datetime import date

    def show(day: date, n: float, on: bool, code: str, tags: list[str] | None = None) -> str:
        """Its arguments."""
        return f"{day} {n} {on} {code} {tags}"
    '''
    await add("show", source)
    lines = [
        "day;n;on;code;tags",
        '2024/3/1;−１２.５;TRUE;007;["Ａ"]',
        "2024-03-01 00:00:00;1.5;false;\x1b[32mCafé\x1b[0m;",
        "01/03/2024;1;true;x;",
        "2024-03-01;1,200;true;x;",
    ]
    assert [each.result for each in await called("show", saved("\n".join(lines)))] == [
        "2024-03-01 -12.5 True 007 ['Ａ']",
        "2024-03-01 1.5 False \x1b[32mCafé\x1b[0m None",
        None,
        None,
    ]


async def test_rows_overlap_up_to_the_bound_and_come_out_in_order():
    inside, most, full = [], [], asyncio.Event()

    async def wait(n: int) -> int:
        inside.append(n)
        most.append(len(inside))
        if len(inside) == 3:
            full.set()
        await full.wait()
        await asyncio.sleep(0.01 * (9 - n))
        inside.remove(n)
        return n

    def step(request):
        return request.last if len(request.items) > 1 else call("wait", n=int(echo(request)))

    text = "n\n" + "\n".join("123456789")
    batch = await prompted(ScriptedModel(*[step] * 18), text, tools=[wait], concurrency=3)
    assert results(batch) == list("123456789") and max(most) == 3


async def test_a_second_sitting_does_only_what_is_left():
    sent = []

    def send() -> None:
        sent.append(1)

    first = ScriptedModel(echo, call("send"), ModelError("busy"), ModelError("bad key", status=401))
    batch = await prompted(first, "n\na\nb\nc\nd\n", tools=[send], concurrency=1)
    assert results(batch) == ["a", "failed", "failed", "waiting"] and "bad key" in batch.stopped
    second = ScriptedModel(*[echo] * 5)
    batch = await prompted(second, "n\nnew\na\nb\nc\nd\na\n", tools=[send], concurrency=1)
    assert results(batch) == ["new", "a", "b", "c", "d", "a"]
    assert [each.earlier for each in batch.outcomes] == [False, True, False, False, False, False]
    assert sent == [1] and not second.steps
    assert results(await prompted(ScriptedModel("anew"), "n\na\n", restart=True)) == ["anew"]


async def test_the_budget_covers_all_rows_and_sittings():
    text, options = "n\na\nb\nc\n", {"concurrency": 1, "budget": Budget(tokens=10)}
    for steps in (["x"], []):
        batch = await prompted(ScriptedModel(*steps), text, **options)
        assert results(batch) == ["x", "waiting", "waiting"] and "10 tokens" in batch.stopped
    assert results(await prompted(ScriptedModel("y", "y"), text)) == ["x", "y", "y"]


async def test_a_row_that_needs_the_person_pauses_alone():
    @tool(needs_approval=True)
    def pay() -> None: ...

    batch = await prompted(ScriptedModel(call("pay"), "b"), "n\na\nb\n", tools=[pay], concurrency=1)
    assert results(batch) == ["paused", "b"] and "Run pay()?" in batch.outcomes[0].error


async def test_cells_fill_the_prompt_once_and_other_braces_stay():
    prompt = 'As {"k": 1} and {{n}}: {N} {m}'
    batch = await prompted(ScriptedModel(echo), "n,m\n{m},2\n", prompt)
    assert results(batch) == ['As {"k": 1} and {n}: {m} 2']
    batch = await prompted(ScriptedModel(echo), "n,m\n1,2\n", "Sum")
    assert results(batch) == ['Sum\n\n{"n":"1","m":"2"}']


async def test_text_stays_text_in_a_spreadsheet():
    answers = ["=1+1", " @SUM(A1)", "-2+3", "-2.5", "a\nb"]
    text = "n,status\n" + "".join(f"+{n}x,\n" for n in range(5))
    batch = await prompted(ScriptedModel(*answers), text, concurrency=1)
    write_results(Path("out.csv"), ["n", "status"], batch.outcomes)
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["result"] for row in rows] == ["'=1+1", "' @SUM(A1)", "'-2+3", "-2.5", "a\nb"]
    assert (rows[0]["n"], rows[0]["status"], rows[0]["batch status"]) == ("'+0x", "", "done")


async def test_a_cell_cannot_name_a_file_and_a_failed_call_is_tried_again(habilis):
    await add("size", SIZE)
    saved("12345", "a.txt")
    [refused] = await called("size", saved("receipt\na.txt\n"))
    assert "not attached or granted" in refused.error
    granted = habilis("batch", "in.csv", "--tool", "size", "--allow-read", "a.txt")
    assert (granted.json["result"], granted.json["conversation"]) == ("5 B", refused.conversation)


async def test_the_command_runs_over_files_and_redoes_those_that_changed(habilis):
    await add("size", SIZE)
    for name in "ba":
        saved(name * 2, f"{name}.txt")
    command = "batch", "--glob", "*.txt", "--tool", "size", "--args", '{"unit": "bytes"}'
    assert habilis(*command, "-o", "out.jsonl").code == 0
    rows = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert [(row["input"]["file"], row["result"]) for row in rows] == [
        ("a.txt", "2 bytes"),
        ("b.txt", "2 bytes"),
    ]
    saved("longer", "b.txt")
    again = habilis(*command)
    assert "6 bytes" in again.out.splitlines()[1] and "kept: 1 row." in again.err
    with pytest.raises(UsageError, match="No file matches"):
        files_matching("*.pdf")


def test_the_command_reports_failures_and_keeps_the_input(habilis, served):
    served("fine", ModelError("no"))
    saved("n\na\nb\n")
    clash = habilis("batch", "in.csv", "--prompt", "{n}", "-o", "./in.csv")
    assert clash.code == 2 and Path("in.csv").read_text() == "n\na\nb\n"
    ran = habilis("batch", "in.csv", "--prompt", "{n}", "--concurrency", 1, "-o", "out.csv")
    assert ran.code == 1 and "Line 3 failed" in ran.err and "1 done, 1 failed" in ran.err


@pytest.mark.parametrize(
    ("text", "told"),
    [("a\n" * 300_000, "200,000 rows"), ("a," * 1001 + "\n1", "1,000 columns")],
    ids=["rows", "columns"],
)
def test_a_table_past_a_limit_is_refused(tmp_path, text, told):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(UsageError, match=told):
        read_table(tmp_path / "a.csv", [])
