import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from sandbox.support import tool

from habilis.errors import ToolError, UsageError
from habilis.sandbox import Access, Limits, Program

ADD = tool("def add(a: int, b: int = 2): return a + b")


async def test_arguments_and_results_are_converted(call):
    due = tool("""
        from dataclasses import dataclass
        from datetime import date, timedelta
        from decimal import Decimal

        @dataclass
        class Due:
            day: date
            yen: Decimal

        def due(start: date, yen: Decimal) -> tuple[Due, str]:
            return Due(start + timedelta(1), yen * 2), "円"
    """)
    result = await call(due, start="2024-02-28", yen="1.10")
    assert result == [{"day": "2024-02-29", "yen": "2.20"}, "円"]


async def test_async_tools_threads_and_the_standard_library_work(call):
    busy = tool("""
        import asyncio, sqlite3, ssl, tempfile, uuid, zoneinfo
        from concurrent.futures import ThreadPoolExecutor

        async def busy():
            with tempfile.TemporaryDirectory() as folder, sqlite3.connect(f"{folder}/db") as db:
                db.execute("create table t (x)")
            with ThreadPoolExecutor(8) as pool:
                total = sum(pool.map(abs, range(-4, 4)))
            encoded = await asyncio.to_thread("円".encode, "cp932")
            return [total, encoded.hex(), zoneinfo.ZoneInfo("Asia/Tokyo").key]
    """)
    assert await call(busy) == [16, "897e", "Asia/Tokyo"]


async def test_only_what_the_tool_wrote_remains_in_work(sandbox):
    duplicate = tool("""
        import shutil, tempfile
        from pathlib import Path

        def duplicate(file: Path):
            Path.home().joinpath(".config").touch()
            tempfile.mkstemp()
            return Path(shutil.copy2(file, "copy.txt")).resolve()
    """)
    with sandbox.workspace() as workspace:
        (file := workspace.inputs / "明細.txt").write_text("rows")
        result = await sandbox.call(duplicate, {"file": str(file)}, workspace)
        assert [str(path) for path in workspace.work.iterdir()] == [result]
        assert (workspace.work / "copy.txt").read_text() == "rows"
    assert not workspace.work.exists()


async def test_large_arguments_and_results_arrive_whole(call):
    echo = tool("def echo(text: str): return text")
    assert await call(echo, text="あ\n" * 1_000_000) == "あ\n" * 1_000_000


async def test_printing_does_not_disturb_the_result(call, capfd):
    noisy = tool("""
        import os
        def noisy():
            print("x" * 5_000_000, flush=True)
            os.write(2, b"noise")
            return 1
    """)
    assert await call(noisy) == 1
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return {}['yen']", r"KeyError: 'yen'\n  at broken.py line 3: return \{\}\['yen'\]"),
        ("raise ValueError('x' * 10**6)", r"^ValueError: x{1400,1500}…\n  at broken.py line 3"),
        ("raise ValueError('\\ud800')", r"ValueError: \\ud800"),
        ("sys.exit(3)", "exited with 3"),
        ("os._exit(4)", "exited with status 4"),
        ("ctypes.string_at(0)", r"crashed \(Segmentation fault"),
        ("return object()", "not JSON: a value of type object"),
        ("return float('nan')", "not JSON: nan"),
        ("return broken()", "RecursionError"),
        ("input()", "EOFError"),
        ("os.closerange(3, 1024)", "before it returned"),
    ],
)
async def test_a_failure_is_explained_and_the_next_call_works(call, body, message):
    with pytest.raises(ToolError, match=message):
        await call(tool(f"import ctypes, os, sys\ndef broken():\n    {body}"))
    assert await call(ADD, a=1) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({}, "missing a required argument: 'a'"), ({"a": 1, "c": 1}, "'c'"), ({"a": "x"}, "'a'")],
)
async def test_unfit_arguments_are_named(call, arguments, message):
    with pytest.raises(ToolError, match=f"do not fit add.*{message}"):
        await call(ADD, **arguments)


async def test_bad_names_sizes_and_limits_are_refused(call):
    with pytest.raises(ToolError, match="cannot be the name"):
        await call(Program("../add", ADD.source))
    with pytest.raises(ToolError, match="at most"):
        await call(Program("add", ADD.source + "#" * 2_000_000))
    with pytest.raises(UsageError, match="positive"):
        await call(ADD, limits=Limits(memory_mb=0))


async def test_a_secret_reaches_only_its_own_call(call):
    read = tool("import os\ndef read(): return os.environ.get('API_KEY')")
    assert await call(read, Access(secrets={"API_KEY": "k-123"})) == "k-123"
    assert await call(read) is None


async def test_calls_overlap(sandbox):
    wait = tool("""
        import os, pathlib, time
        def wait(flag: str):
            pathlib.Path("here").touch()
            while not os.path.exists(flag):
                time.sleep(0.005)
            return "met"
    """)
    with sandbox.workspace() as one, sandbox.workspace() as two:
        calls = [
            sandbox.call(wait, {"flag": str(other.work / "here")}, own, limits=Limits(seconds=20))
            for own, other in [(one, two), (two, one)]
        ]
        assert await asyncio.gather(*calls) == ["met", "met"]


async def test_a_crowd_of_calls_wait_their_turn(call):
    assert await asyncio.gather(*(call(ADD, a=a) for a in range(400))) == list(range(2, 402))


def test_any_thread_and_loop_can_call(fresh, call):
    async def several(a):
        return await asyncio.gather(*(call(ADD, on=fresh, a=a, b=b) for b in range(5)))

    for _ in range(2):
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda a: asyncio.run(several(a)), range(8)))
        assert results == [[a + b for b in range(5)] for a in range(8)]


async def test_describe_gives_the_schema_and_docstring(sandbox):
    described = await sandbox.describe(
        tool('''
        from __future__ import annotations
        from pathlib import Path

        def head(file: Path, lines: int = 3) -> str:
            """The start of a file."""
        ''')
    )
    assert described.docstring == "The start of a file."
    assert described.parameters["required"] == ["file"]
    assert described.parameters["properties"] == {
        "file": {"type": "string", "format": "path"},
        "lines": {"type": "integer", "default": 3},
    }


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef f(:", r"SyntaxError.*\n  at f.py line 2"),
        ("import absent\ndef f(): pass", "No module named 'absent'"),
        ("def g(): pass", "defines no function named f"),
        ("f = 3", "defines no function named f"),
        ("def f(x): pass", "parameter 'x' has no type"),
        ("def f(x: 'Missing'): pass", "Missing"),
    ],
)
async def test_describe_explains_a_bad_file(sandbox, source, message):
    with pytest.raises(ToolError, match=message):
        await sandbox.describe(Program("f", source))
