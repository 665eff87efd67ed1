"""Filling a library, and looking at it."""

from samples import RIGHT, TESTS, fenced, make_leap

from habilis import Library
from habilis.testing import call


def renamed(text, name, parameter="year"):
    return (
        text.replace("is_leap", name)
        .replace("year:", f"{parameter}:")
        .replace("year %", f"{parameter} %")
    )


async def build(team, source=RIGHT, tests=TESTS, request="leap", *steps, **order):
    """The agent makes a tool, insisting if it is offered another."""
    make = make_leap(**order)

    def insist(seen):
        return make if "Not built" in seen.last else "ok"

    crew = team(make, insist, "ok", writer=[fenced(source)], examiner=[fenced(tests)])
    result = await crew.agent.run(request)
    assert result.status == "done" and crew.writer.requests, result
    return result


def fix(problem="Centuries are wrong.", name="is_leap", **more):
    return call("fix_tool", name=name, problem=problem, **more)


async def states():
    return {tool.name: tool.state for tool in await Library().list(every_state=True)}


async def value(tool, **arguments):
    return await Library().run(tool, arguments, by_user=True)
