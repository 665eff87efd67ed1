"""Filling a library, and looking at it."""

from samples import RIGHT, TESTS, direct, fenced, make_leap, runtime

from habilis.library import records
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
    found = await records.summaries(runtime().toolset, every_state=True)
    return {each.name: each.state for each in found}


async def value(tool, **arguments):
    result = await direct(tool, arguments)
    assert result.status == "done", result
    return result.calls[0].result
