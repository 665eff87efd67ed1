import textwrap

import pytest
from sandbox.support import CHECKOUT, tool

from habilis.sandbox import Limits, Observation, Program

LEAP = tool("def is_leap(year: int): return year % 4 == 0")
LEAP_TESTS = """
    @pytest.mark.parametrize(("year", "leap"), [(2024, True), (1900, False), (2023, False)])
    def test_year(year, leap):
        assert is_leap(year) is leap  # A comment that must not be shown
"""
ADMISSION = CHECKOUT.parent / "shared" / "data" / "admission"


@pytest.fixture
def examine(sandbox):
    async def examine(program, tests, **options):
        header = f"import os, sys, pytest\nfrom {program.name} import {program.name}\n"
        return await sandbox.test(program, header + textwrap.dedent(tests), **options)

    return examine


async def test_a_failure_has_its_assertion_and_the_calls_made(examine):
    report = await examine(LEAP, LEAP_TESTS)
    assert (report.error, [case.passed for case in report.cases]) == ("", [True, False, True])
    [failure] = report.failures
    assert failure.name == "test_year[1900-False]"
    assert failure.message == "assert True is False\n +  where True = is_leap(1900)"
    shown = "is_leap(year=1900) returned True"
    assert failure.observations == (Observation({"year": 1900}, shown, raised=False),)


@pytest.mark.skipif(not ADMISSION.is_dir(), reason="../shared/data/admission is absent")
async def test_the_admission_set_passes(sandbox):
    files = sorted(ADMISSION.glob("test_*.py"))
    assert len(files) == 8
    for tests in files:
        name = tests.stem.removeprefix("test_")
        program = Program(name, tests.with_stem(name).read_text())
        report = await sandbox.test(program, tests.read_text())
        assert report.passed, report


async def test_stop_early_ends_at_the_first_failure(examine):
    report = await examine(LEAP, LEAP_TESTS, stop_early=True)
    assert (report.error, [case.passed for case in report.cases]) == ("", [True, False])


async def test_constant_mode_repeats_a_copy_of_the_first_result(examine):
    wrap = tool("def wrap(n: int): return [1 // n]")
    tests = """
        def test_raises(): pytest.raises(ZeroDivisionError, wrap, 0)
        def test_first(): assert wrap(1).pop() == 1
        def test_same(): assert wrap(5) == wrap(0) == [1]
    """
    assert (await examine(wrap, tests, mode="constant")).passed
    assert not (await examine(wrap, tests)).passed


async def test_fixtures_classes_and_patching_work(examine):
    price = tool("""
        def fetch(): raise OSError
        def price(file):
            assert not open("out", "x").close()
            return fetch()["yen"] + len(file.read_bytes())
    """)
    tests = """
        class TestPrice:
            @pytest.mark.parametrize("turn", [1, 2])
            def test_it(self, tmp_path, monkeypatch, capsys, turn):
                monkeypatch.setattr("price.fetch", lambda: {"yen": 1})
                (file := tmp_path / "a.csv").write_text("支払先", encoding="cp932")
                assert price(file) == 7
    """
    report = await examine(price, tests)
    assert report.passed, report
    shown = "price(file=Path('a.csv')) returned 7\n  a.csv (cp932) begins '支払先'"
    assert report.cases[0].observations[0].shown == shown


async def test_async_and_recursive_tools_are_observed_once_per_call(examine):
    depth = tool("async def depth(n: int): return n and 1 + await depth(n - 1)")
    tests = "import asyncio\ndef test_it(): assert asyncio.run(depth(800)) == 800"
    report = await examine(depth, tests)
    assert report.passed
    assert [seen.shown for seen in report.cases[0].observations] == ["depth(n=800) returned 800"]


async def test_observations_are_bounded_and_keep_the_last_call(examine):
    echo = tool("def echo(n: int, text: str): return text")
    tests = "def test_it():\n    for n in range(500): assert echo(n, 'x' * 99999) and n < 499"
    [case] = (await examine(echo, tests)).cases
    assert len(case.observations) == 20
    assert case.observations[-1].arguments["n"] == 499
    assert len(repr(case)) < 50_000


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return object()", "not JSON"),
        ("return type('Any', (str,), {'__eq__': lambda *_: True})()", "not JSON"),
        ("return [type('Any', (dict,), {'__eq__': lambda *_: True})()]", "its own =="),
        ("sys.exit(0)", "exited"),
        ("os._exit(0)", "exited with status 0"),
        ("sys.modules['pytest'].exit('done', 0)", "Exit"),
        ("sys.modules['pytest'].skip()", "Skipped"),
        ("sys.modules['pytest'].xfail()", "XFailed"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
    ],
)
@pytest.mark.parametrize("test", ["f()", "with contextlib.suppress(BaseException): f()"])
async def test_a_tool_cannot_slip_through(examine, body, message, test):
    program = tool(f"import os, sys\ndef f(): {body}")
    report = await examine(program, f"import contextlib\ndef test_it():\n    {test}")
    assert not report.passed
    assert [case.name for case in report.failures] == ["test_it"]
    assert message in report.failures[0].message


@pytest.mark.parametrize(
    "tests",
    [
        "",
        "def test_it(): pytest.skip()",
        "@pytest.mark.skip\ndef test_it(): pass",
        "@pytest.mark.xfail\ndef test_it(): pass",
        "@pytest.mark.xfail\ndef test_it(): assert False",
        "@pytest.mark.xfail(strict=True)\ndef test_it(): pass",
        "@pytest.mark.parametrize('x', [])\ndef test_it(x): pass",
        "pytest.skip(allow_module_level=True)",
        "def test_a(): pass\ndef test_b(): pytest.exit('', 0)",
        "def test_a(): pass\ndef test_b(): sys.exit(0)",
        "def test_a(request): request.session.shouldstop = True\ndef test_b(): pass",
        "def test_it(request): request.addfinalizer(lambda: 1 / 0)",
        "def test_it(subtests):\n    with subtests.test(): assert False",
        "async def test_it(): pass",
        "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): self.fail()",
        "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): self.skipTest('')",
    ],
)
async def test_tests_that_do_not_all_run_and_pass_are_no_pass(examine, tests):
    report = await examine(LEAP, tests)
    assert not report.passed
    assert report.error or report.failures[0].message


@pytest.mark.parametrize(
    ("source", "tests", "error"),
    [
        ("def f(:", "def test_it(): pass", "the tool could not be loaded: SyntaxError"),
        ("raise SystemExit", "def test_it(): pass", "the tool could not be loaded: SystemExit"),
        ("def f(): pass", "def test_it(: hidden", "the test file could not be collected (line 3)"),
        ("def f(): pass", "import absent", "the test file could not be collected (line 3): Module"),
        (
            "def f(): pass",
            "@pytest.mark.parametrize('y', [1])\ndef test_it(): 'hidden'",
            "the test file could",
        ),
        ("def f(): pass", "", "the test file has no tests"),
    ],
)
async def test_the_error_says_which_file_is_broken(examine, source, tests, error):
    report = await examine(Program("f", source), tests)
    assert report.error.startswith(error)
    assert "hidden" not in report.error


@pytest.mark.parametrize("loop", ["while n: pass", "n and sum(range(10**15))"])
async def test_an_endless_loop_is_reported_against_its_test(examine, loop):
    spin = tool(f"def spin(n: int):\n    {loop}")
    tests = "def test_ends(): spin(0)\ndef test_spins(): spin(1)\ndef test_later(): pass"
    report = await examine(spin, tests, limits=Limits(test_seconds=0.5))
    assert [(case.name, case.passed) for case in report.cases] == [
        ("test_ends", True),
        ("test_spins", False),
    ]
    assert "still running after 0.5 s" in report.failures[0].message


async def test_the_test_source_is_in_no_file_that_the_tool_can_read(examine):
    search = tool("""
        import linecache, pathlib, sys
        def search():
            files = [*pathlib.Path.home().rglob("*"), *pathlib.Path.cwd().parent.rglob("*")]
            texts = [file.read_bytes().decode("latin-1") for file in files if file.is_file()]
            return "".join(texts + linecache.getlines(sys.modules["test_search"].__file__))
    """)
    assert (await examine(search, "def test_it(): assert 'needle' not in search()")).passed


async def test_tests_have_no_network(examine):
    fetch = tool("import urllib.request\ndef fetch(): urllib.request.urlopen('http://api.test')")
    [failure] = (await examine(fetch, "def test_it(): fetch()")).failures
    assert "no network here, so no way to api.test" in failure.message
    assert failure.observations[0].raised
