"""A user's own model, and a provider added as one row."""

import re
from pathlib import Path

import pytest

import habilis
from habilis import Agent, Reply, SimpleModel, TextDelta, ToolCall, ToolResult, Usage, UsageError
from habilis.errors import ContextOverflow
from habilis.models import connect, cost
from habilis.models.providers import PROVIDERS, Provider
from habilis.testing import ScriptedModel, serve


class Canned(SimpleModel):
    def __init__(self, *replies):
        self.replies, self.requests = list(replies), []

    async def complete(self, request):
        self.requests.append(request)
        reply = self.replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        return reply


def double(number: int) -> int:
    return number * 2


async def test_calls_without_ids_are_paired_with_their_results():
    calls = tuple(ToolCall("", "double", f'{{"number": {number}}}') for number in (1, 2))
    model = Canned(Reply(calls=calls, usage=Usage(1, 30, 5)), Reply("Done."))
    result = await Agent(model, tools=[double], library=False).run("Double 1 and 2")
    *_, reply, first, second = model.requests[1].items
    assert len({call.id for call in reply.calls} - {""}) == 2
    assert [first, second] == [
        ToolResult(reply.calls[0].id, "2"),
        ToolResult(reply.calls[1].id, "4"),
    ]
    assert (result.answer, result.usage.input_tokens) == ("Done.", 30)


async def test_the_text_reaches_a_stream():
    events = Agent(Canned(Reply("One\nTwo")), library=False).stream("Count")
    deltas = [event.text async for event in events if isinstance(event, TextDelta)]
    assert "".join(deltas) == "One\nTwo"


async def test_an_overflow_shortens_the_conversation():
    model = Canned(Reply("word " * 9000), ContextOverflow("too long"), Reply("Fits."))
    agent = Agent(model, library=False)
    first = await agent.run("Talk")
    assert (await agent.run("More", conversation=first.conversation)).answer == "Fits."
    assert len(model.requests[2].text) < len(model.requests[1].text)


async def test_a_reply_of_another_type_is_the_users_mistake():
    with pytest.raises(UsageError, match=r"Canned\.complete"):
        await Agent(Canned("Hello"), library=False).run("Hi")


def test_the_types_are_exported_from_both_places():
    types = set(habilis.models.__all__) - {"KEY_VARIABLES", "connect", "cost", "is_priced"}
    assert [n for n in types if getattr(habilis, n) is not getattr(habilis.models, n)] == []


async def test_one_row_adds_a_provider(monkeypatch):
    with serve(ScriptedModel("Hello")) as url:
        row = Provider("chat", "ACME_API_KEY", url, "gpt-4o", price_list="openai")
        monkeypatch.setitem(PROVIDERS, "acme", row)
        model = connect(None, environ={"ACME_API_KEY": "key"})
        assert (await Agent(model, library=False).run("Hi")).answer == "Hello"
    assert model.name == "acme:gpt-4o"
    assert cost(model.name, Usage(1, 1000, 10)) == cost("openai:gpt-4o", Usage(1, 1000, 10)) > 0


def test_the_manual_lists_every_provider_in_order():
    page = (Path(__file__).parents[2] / "docs/models.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\w+):` \|[^|]+\| `(\w+)`[^|]*\|[^|]+\|$", page, re.MULTILINE)
    assert rows == [(name, provider.key_variable) for name, provider in PROVIDERS.items()]


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_every_provider_gets_a_reply(provider):
    with serve(ScriptedModel("Hello", name="m")) as url:
        model = connect(f"{provider}:m", base_url=url, api_key="key", environ={})
        assert (await Agent(model, library=False).run("Hi")).answer == "Hello"
