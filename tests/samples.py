"""Small tools and tests that many test files use."""

from textwrap import dedent

from habilis import Library
from habilis.api import RunRequest, Runtime, result_of
from habilis.api.home import OpenHome
from habilis.settings import load_settings
from habilis.testing import call


def fenced(source):
    return f"```python\n{dedent(source).strip()}\n```"


def leap(rule):
    return f'''
def is_leap(year: int) -> bool:
    """Whether a year is a leap year (うるう年)."""
    return {rule}
'''


def leap_tests(**cases):
    tests = [f"def test_{n}():\n    assert is_leap({y}) is {r}\n" for n, (y, r) in cases.items()]
    return "\n".join(["from is_leap import is_leap\n", *tests])


RIGHT = leap("year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)")
NAIVE = leap("year % 4 == 0")
TESTS = leap_tests(
    plain=(2023, False), fourth=(2024, True), century=(1900, False), millennium=(2000, True)
)
MORE_TESTS = leap_tests(century=(2100, False))


def make_leap(**more):
    requirement = "Whether a Gregorian year is a leap year."
    order = {"name": "is_leap", "signature": "(year: int) -> bool", "requirement": requirement}
    return call("make_tool", **order | more)


def use(name, /, **arguments):
    return call("use_tool", name=name, arguments=arguments)


def header(**declared):
    packages = declared.pop("packages", [])
    lines = [
        f"# {key} = {str(value).lower() if value is True else value}"
        for key, value in declared.items()
    ]
    return "\n".join(
        ["# /// script", f"# dependencies = {packages}", "# [tool.habilis]", *lines, "# ///\n"]
    )


def runtime():
    return Runtime(load_settings())


async def direct(tool, arguments, *, by_user=True, **options):
    return await result_of(Library().stream(tool, arguments, by_user=by_user, **options))


async def resume(conversation, answers=(), on=None):
    request = RunRequest(conversation=conversation, answers=dict(answers))
    return await result_of((on or runtime()).resume(request))


def open_database(home, url):
    """Open a connection that no runtime shares."""
    return OpenHome(home, url).database


async def add(name, source, tests="", **options):
    arguments = {"name": name, "source": dedent(source), "tests": dedent(tests)}
    result = await direct("add_tool", arguments, **options)
    assert result.status == "done", result
    return result
