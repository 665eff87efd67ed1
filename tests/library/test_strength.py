import asyncio
import time

from samples import RIGHT, TESTS, add, leap_tests, runtime

from habilis import Library
from habilis.library import mutation
from habilis.library.mutation import mutants
from habilis.library.records import Survivor


def test_each_mutant_has_one_change_where_a_test_could_see_it():
    source = """def f(n: Literal[1]) -> Literal[2]:
    if n < 0:
        raise ValueError(n + 1)
    return max(n)
def fetch():
    return 5
"""
    found = mutants(source)
    assert [(each.line, each.change) for each in found] == [
        (2, "n < 0 → n <= 0"),
        (2, "0 → 1"),
        (4, "max → min"),
    ]
    assert "n < 0" in found[2].source and "min(n)" in found[2].source
    assert len(mutants(source, 2)) == 2


async def test_weaker_tests_leave_more_survivors():
    library = Library()
    await add("is_leap", RIGHT, TESTS)
    strong = await library.test("is_leap")
    await library.edit("is_leap", tests=leap_tests(plain=(2023, False), fourth=(2024, True)))
    feeble = await library.test("is_leap")
    assert strong.strength > feeble.strength > 0
    assert Survivor(4, "400 → 401") in set(feeble.survivors) - set(strong.survivors)


async def test_a_mutant_that_never_ends_is_caught():
    source = 'def f(go: bool) -> str:\n    """Go."""\n    while not go: pass\n    return str(go)'
    tests = "from f import f\ndef test_f():\n    assert f(True) == 'True' != f('on')"
    await add("f", source, tests)
    tested = await Library().test("f")
    assert (tested.mutants, tested.strength) == (1, 1)


def test_scoring_ends_with_the_event_loop(monkeypatch):
    async def leave_just_as_it_is_due():
        await add("is_leap", RIGHT, TESTS)
        time.sleep(0.02)

    monkeypatch.setattr(mutation, "IDLE_SECONDS", 0.01)
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        runner.run(leave_just_as_it_is_due())
    assert asyncio.all_tasks(loop) == set()


async def test_scoring_waits_for_an_idle_library_and_resumes_where_it_stopped(monkeypatch):
    held = runtime()
    library, ran, paused = held.toolset, [], asyncio.Event()
    real = library.sandbox.test

    async def counting(program, tests, **options):
        if options.get("stop_early"):
            if len(ran) == 3 and not paused.is_set():
                paused.set()
                raise asyncio.CancelledError  # As when the process ends.
            ran.append(program.source)
        return await real(program, tests, **options)

    monkeypatch.setattr(library.sandbox, "test", counting)
    monkeypatch.setattr(mutation, "IDLE_SECONDS", 0.05)
    await add("is_leap", RIGHT, TESTS)
    await asyncio.wait_for(paused.wait(), 30)
    assert (await Library().list())[0].strength is None
    scored = await library.scorer.score(await library.store.find("is_leap"))
    assert ran == [each.source for each in mutants(RIGHT)]
    assert (await Library().list())[0].strength == scored.share
