"""`before_call` and `after_call` see each call once, wherever it is made."""

import pytest
from samples import RIGHT, TESTS, add, use

from habilis import Agent, CallRefused, UsageError, tool
from habilis.testing import ScriptedModel, call


@pytest.fixture
def paid():
    return []


@pytest.fixture
def shop(paid):
    """Makes an agent whose `pay` has side effects, and whose `refund` also asks first."""

    def pay(yen: int) -> str:
        paid.append(yen)
        return f"paid {yen} with card 4111"

    @tool(needs_approval=True)
    def refund(yen: int) -> str:
        paid.append(-yen)
        return "refunded"

    @tool(read_only=True)
    def rate(day: int) -> float:
        return 1 / day

    def make(*steps, library=False, **options):
        return Agent(ScriptedModel(*steps), tools=[pay, refund, rate], library=library, **options)

    return make


def plan(code):
    return call("run_plan", code=code)


def echo(request):
    return request.last


async def test_hooks_see_calls_in_plans_and_routines_and_through_use_tool(shop):
    await add("is_leap", RIGHT, TESTS)
    keep = call("run_plan", code="is_leap(2000)", keep_as="millennium")
    await shop(keep, "kept", library=True).run("keep")
    seen = []

    async def after(call, outcome):
        seen.append(("after", call.id, outcome.result))

    def before(call):
        seen.append((call.id, call.name, call.arguments, call.conversation, call.deps))

    steps = use("is_leap", year=2023), plan("millennium()"), "done"
    result = await shop(*steps, library=True, before_call=before, after_call=after).run(
        "go", deps=7
    )
    run = result.conversation, 7
    assert seen == [
        ("c1", "is_leap", {"year": 2023}, *run),
        ("after", "c1", False),
        ("c2", "run_plan", {"code": "millennium()"}, *run),
        ("c2.1", "millennium", {}, *run),
        ("c2.1.1", "is_leap", {"year": 2000}, *run),
        ("after", "c2.1.1", True),
        ("after", "c2.1", True),
        ("after", "c2", True),
    ]


async def test_a_refused_call_is_neither_run_nor_asked_about(shop, paid):
    def before(call):
        raise CallRefused("Over the limit.")

    after = []
    agent = shop(
        call("refund", yen=9), echo, before_call=before, after_call=lambda *a: after.append(a)
    )
    result = await agent.run("go")
    [refused] = result.calls
    assert (refused.error_kind, refused.may_have_run) == ("refused", False)
    assert (result.status, paid, after) == ("done", [], [])
    assert "Over the limit." in result.answer


@pytest.mark.parametrize(
    "before", [lambda call: {"yen": 5}, lambda call: call.arguments.update(yen=5)]
)
async def test_the_user_is_asked_about_the_changed_arguments(shop, paid, before):
    asked = []

    def approve(question):
        asked.append(question.arguments)
        return True

    result = await shop(call("refund", yen=9), "ok", before_call=before, approve=approve).run("go")
    assert asked == [result.calls[0].arguments] == [{"yen": 5}]
    assert paid == [-5]


async def test_changed_arguments_are_validated_again(shop, paid):
    result = await shop(call("pay", yen=9), "ok", before_call=lambda _: {"yen": "a"}).run("go")
    assert (result.calls[0].error_kind, paid) == ("error", [])


async def test_an_answer_does_not_cover_arguments_that_a_hook_changes_later(shop, paid):
    paused = await shop(call("refund", yen=9)).run("go")
    agent = shop(before_call=lambda _: {"yen": 900})
    [question] = (await agent.resume(paused.conversation, {"c1": "yes"})).questions
    assert (question.arguments, paid) == ({"yen": 900}, [])


async def test_a_resumed_plan_replays_changed_calls_without_its_hooks(shop, paid):
    seen = []

    def before(call):
        seen.append(call.id)
        return {"yen": len(seen) * 100} if "yen" in call.arguments else None

    def after(call, outcome):
        seen.append(f"after {call.id}")

    agent = shop(plan("pay(1)\nrefund(2)"), "ok", before_call=before, after_call=after)
    paused = await agent.run("go")
    result = await agent.resume(paused.conversation, {"c1.2": "yes"})
    assert [call.error for call in result.calls] == [None] * 3
    assert paid == [200, -400]
    assert seen == ["c1", "c1.1", "after c1.1", "c1.2", "after c1.2", "after c1"]


async def test_a_hook_decides_only_once_the_calls_before_it_have_run(shop):
    seen = []
    steps = [call("rate", day=1), call("refund", yen=1), call("pay", yen=2)], "ok"
    hooks = {
        "before_call": lambda call: seen.append(call.id),
        "after_call": lambda call, _: seen.append(f"after {call.id}"),
    }
    assert (await shop(*steps, **hooks).run("go")).status == "paused"
    assert seen == ["c1", "after c1", "c2"]


def redact(call, outcome):
    return outcome.with_result(outcome.result.replace("4111", "****"))


async def test_a_replaced_result_is_all_that_is_shown_or_stored(shop, home):
    result = await shop(call("pay", yen=1), echo, after_call=redact).run("go")
    assert result.answer == result.calls[0].result == "paid 1 with card ****"
    assert not [path for path in home.glob("habilis.db*") if b"card 4111" in path.read_bytes()]


async def test_a_plans_answer_is_replaced_with_its_result(shop):
    result = await shop(plan("answer('card ' + str(4110 + 1))"), after_call=redact).run("go")
    assert result.answer == "card ****"


async def test_a_long_result_is_saved_only_as_replaced(shop):
    agent = shop(call("pay", yen=1), "ok", after_call=lambda _, o: o.with_result("x" * 20_000))
    [path] = (await agent.run("go")).artifacts
    with open(path) as file:
        assert file.read() == "x" * 20_000


async def test_a_failed_call_stays_failed(shop):
    agent = shop(call("rate", day=0), echo, after_call=lambda _, o: o.with_result("No rate."))
    result = await agent.run("go")
    assert (result.answer, result.calls[0].error) == ("No rate.", "No rate.")


CAUGHT = "try:\n    pay(1)\nexcept Exception:\n    pay(1)"


@pytest.mark.parametrize("step", [call("pay", yen=1), plan(CAUGHT)])
@pytest.mark.parametrize("hook", ["before_call", "after_call"])
@pytest.mark.parametrize("error", [KeyError, TimeoutError, UsageError])
async def test_a_hooks_exception_is_the_callers_and_nothing_runs_twice(
    shop, paid, step, hook, error
):
    conversations = []

    def fail(call, *_):
        if call.name == "pay":
            conversations.append(call.conversation)
            raise error("bug")

    with pytest.raises(error):
        await shop(step, **{hook: fail}).run("go")
    assert paid == ([1] if hook == "after_call" else [])
    result = await shop(
        echo, after_call=lambda c, o: redact(c, o) if c.name == "pay" else None
    ).resume(conversations[0])
    assert paid == [1]
    assert result.calls[-1].result == "paid 1 with card ****"


async def test_a_call_whose_after_call_failed_is_not_repeated_unasked_in_a_later_run(shop, paid):
    with pytest.raises(UsageError) as failure:
        await shop(call("pay", yen=1), after_call=lambda *_: "not an outcome").run("go")
    result = await shop(call("pay", yen=1)).run("again", conversation=failure.value.conversation)
    assert ([question.kind for question in result.questions], paid) == (["repeat_call"], [1])


async def test_returning_false_is_a_mistake_that_runs_nothing(shop, paid):
    with pytest.raises(UsageError):
        await shop(call("pay", yen=1), before_call=lambda _: False).run("go")
    assert paid == []


async def test_another_homes_record_gets_no_call_past_the_hook(postgres, shop, paid):
    paused = await shop(call("refund", yen=9), before_call=lambda _: None, home="other").run("go")

    def refuse(call):
        raise CallRefused

    result = await shop("ok", before_call=refuse).resume(paused.conversation, {"c1": "yes"})
    assert (result.calls[0].error_kind, paid) == ("refused", [])
