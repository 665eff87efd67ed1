"""Ollama's own API, and constrained decoding where a model's tool calling fails."""

import json
from pathlib import Path

import jsonschema_rs
import pytest
from models.stub import Answer, ask, chat_body, error, reply_of, streamed_text
from samples import RIGHT, add

from habilis import Agent, CallFinished
from habilis.errors import ContextOverflow, ModelError
from habilis.models.grammar import arguments_of, read_arguments
from habilis.transcript import ToolSpec

ASKED = "Is 1900 a leap year?"
CHOICE, ARGUMENTS, NONE = '{"tool": "is_leap"}', '{"year": 1900}', '{"tool": "none"}'


def said(text="", done_reason="stop", **message):
    counts = {"prompt_eval_count": 30, "eval_count": 5}
    return {
        "message": {"content": text, **message},
        "done": True,
        "done_reason": done_reason,
    } | counts


@pytest.fixture
def ollama(stub):
    async def start(*answers, billions=8, capabilities=("tools",), trained=32768):
        server = await stub(*answers)
        info = {
            "general.architecture": "x",
            "general.parameter_count": billions * 10**9,
            "x.context_length": trained,
        }
        server.about["/api/version"] = {"version": "0.24.0"}
        server.about["/api/show"] = {"capabilities": capabilities, "model_info": info}
        return server

    return start


async def run(server, provider="ollama", request=ASKED, **options):
    await add("is_leap", RIGHT)
    return await Agent(f"{provider}:m", base_url=server.url, **options).run(request)


async def test_ollama_keeps_the_models_sampling_and_never_truncates(ollama):
    called = [{"function": {"name": "is_leap", "arguments": {"year": 1900}}}]
    server = await ollama(said(tool_calls=called), said("No."))
    result = await run(server)

    assert (result.answer, result.calls[0].result, result.usage.input_tokens) == ("No.", False, 60)
    first, second = server.bodies
    assert server.seen[0].line.startswith("POST /api/chat")
    assert (first["options"], first["truncate"], first["shift"]) == (
        {"num_ctx": 16384},
        False,
        False,
    )
    assert first["tools"][-1]["function"]["name"] == "is_leap"
    assert second["messages"][-1]["tool_name"] == "is_leap"


@pytest.mark.parametrize(("host", "scores"), [("localhost", False), ("gpu.test", True)])
def test_mutation_testing_leaves_the_cores_to_a_model_on_this_machine(host, scores):
    agent = Agent("ollama:m", base_url=f"http://{host}:11434/v1")
    assert agent.runtime.toolset.scorer.in_background == scores


async def test_ollama_streams_lines(ollama):
    lines = [{"message": {"content": "Hel"}}, said("lo")]
    server = await ollama(Answer([json.dumps(line).encode() + b"\n" for line in lines]))
    pieces = await ask(server.open("ollama"), stream=True)
    assert streamed_text(pieces) == pieces[-1].text == "Hello"


async def test_ollamas_context_grows_to_the_models_limit(ollama):
    overflow = Answer({"error": "the input length exceeds the context length"}, 400)
    server = await ollama(overflow)
    with pytest.raises(ContextOverflow):
        await ask(server.open("ollama"))
    assert [body["options"]["num_ctx"] for body in server.bodies] == [16384, 32768]


async def test_the_setting_model_options_reaches_ollamas_sampling(ollama, monkeypatch):
    monkeypatch.setenv("HABILIS_MODEL_OPTIONS", '{"max_tokens": 99, "num_ctx": 4096}')
    server = await ollama(said("No."))
    await run(server)
    assert server.bodies[0]["options"] == {"num_predict": 99, "num_ctx": 4096}


async def test_a_model_that_ollama_lacks_is_named(ollama):
    server = await ollama(said("Hi"))
    del server.about["/api/show"]
    with pytest.raises(ModelError, match="ollama pull m"):
        await ask(server.open("ollama"))


async def test_a_gateway_with_only_chat_completions_still_works(stub):
    server = await stub(chat_body(content="Hi"))
    assert (await reply_of(server.open("ollama"))).text == "Hi"


async def test_a_small_model_is_constrained_and_the_result_is_the_answer(ollama):
    server = await ollama(said(CHOICE), said(ARGUMENTS), billions=3)
    result = await run(server)

    assert (result.calls[0].arguments, result.answer) == (
        {"year": 1900},
        "is_leap(year=1900): false",
    )
    assert result.usage.model_calls == 2
    choosing, filling = server.bodies
    assert "tools" not in choosing
    assert choosing["format"]["properties"]["tool"]["enum"] == ["is_leap", "none"]
    form = filling["messages"][-1]["content"]
    assert form.index("- year (int)") < form.index(ASKED), "it copies what it read last"


@pytest.mark.parametrize(
    ("words", "shown"), [("on May 3, 1900", False), ("on 1900-05-03 or today", True)]
)
async def test_todays_date_is_kept_from_a_request_that_has_its_own(ollama, words, shown):
    server = await ollama(said(CHOICE), said(ARGUMENTS), billions=3)
    await run(server, request=f"Is it a leap year {words}?")
    assert ("Now: " in json.dumps(server.bodies)) == shown
    assert all(body["options"]["num_predict"] < 300 for body in server.bodies)


async def test_a_small_model_may_decline_every_tool(ollama):
    server = await ollama(said(NONE), said(NONE), said("A year with 366 days."), billions=3)
    result = await run(server, request="What is a leap year?")
    assert (result.answer, result.calls, result.unaided) == ("A year with 366 days.", [], True)
    assert "format" not in server.bodies[-1]


async def test_a_greeting_is_not_forced_into_a_tool_with_invented_values(ollama):
    def total(amounts: list[int]) -> int:
        return sum(amounts)

    answers = map(said, ['{"tool": "total"}', '{"amounts": [300, 500, 1000]}', "Hello!"])
    server = await ollama(*answers, billions=3)
    result = await Agent("ollama:m", base_url=server.url, tools=[total]).run("Hello!")
    assert (result.answer, result.calls) == ("Hello!", [])


@pytest.mark.parametrize(("about", "shown"), [("", False), ("A column's name.", True)])
async def test_a_files_sample_is_shown_only_to_a_tool_that_needs_it(ollama, about, shown):
    source = f'''
        from pathlib import Path

        def count_in_log(file: Path, text: str) -> int:
            """Count the lines of a log that hold a text.

            Args:
                text: {about}
            """
            return file.read_text().count(text)
    '''
    await add("count_in_log", source)
    (log := Path("a.log").resolve()).write_text("GET /search\n")
    arguments = json.dumps({"file": str(log), "text": "/search"})
    server = await ollama(said('{"tool": "count_in_log"}'), said(arguments), billions=3)
    result = await Agent("ollama:m", base_url=server.url).run("Count in the log", files=[log])
    assert (result.calls[0].result, "GET" in json.dumps(server.bodies)) == (1, shown)


async def test_a_small_model_pays_once_and_never_an_amount_of_its_own(ollama):
    paid = []

    def pay(payee: str, yen: int) -> str:
        paid.append(yen)
        return "Paid"

    steps = [*map(said, ['{"tool": "pay"}', '{"payee": "佐藤", "yen": 500}', "はい"])]
    server = await ollama(*steps, *steps, billions=3)
    agent = Agent("ollama:m", base_url=server.url, tools=[pay])
    answers = [
        (await agent.run(words)).answer for words in ("佐藤さんに払って", "佐藤さんに五百円")
    ]
    assert (paid, answers) == ([500], ["はい", "はい"])


async def test_a_small_model_does_not_repeat_a_failure_for_ever(ollama):
    wrong = said('{"year": "soon"}')
    server = await ollama(said(CHOICE), wrong, wrong, said("I cannot."), billions=3)
    result = await run(server)
    assert (len(result.calls), result.unaided) == (2, True)
    assert [turn["role"] for turn in server.bodies[2]["messages"]] == ["system", "user"]
    assert "format" not in server.bodies[3], "neither another tool nor a repair is offered"


async def test_a_large_model_with_no_tool_calling_words_its_own_answer(ollama):
    answers = map(said, [CHOICE, ARGUMENTS, NONE, "It is not."])
    result = await run(await ollama(*answers, billions=27, capabilities=()))
    assert (result.calls[0].result, result.answer) == (False, "It is not.")


@pytest.mark.parametrize(
    "failure",
    [
        chat_body(content=""),
        chat_body(content='I will check.\n<tool_call>{"name": "is_leap"}</tool_call>'),
        error(400, '"auto" tool choice requires --enable-auto-tool-choice'),
    ],
)
@pytest.mark.parametrize("owner", ["llamacpp", "vllm", "organization_owner"])
async def test_when_native_calling_fails_decoding_is_constrained(stub, owner, failure):
    answers = [chat_body(content=text) for text in (CHOICE, ARGUMENTS, NONE, "It is not.")]
    server = await stub(failure, *answers)
    server.about["/v1/models"] = {"data": [{"id": "m", "owned_by": owner}]}
    result = await run(server, "chat")
    assert (result.calls[0].result, result.answer) == (False, "It is not.")
    assert ["response_format" in body for body in server.bodies[:2]] == [False, True]


async def test_a_provider_that_refuses_an_offered_schema_is_asked_without_it(stub):
    server = await stub(error(400, "Invalid schema"), chat_body(content="No."))
    assert (await run(server, "gemini")).answer == "No."
    names = [[tool["function"]["name"] for tool in body["tools"]] for body in server.bodies]
    assert ["is_leap" in offered for offered in names] == [True, False]


def test_constrained_arguments_come_back_in_the_tools_own_types():
    number, text = {"type": "number"}, {"type": "string", "pattern": r"^(?=\d)\d+$"}
    row = {"type": "object", "properties": {"price": number, "code": text}}
    fields = {"rows": {"type": "array", "items": row}, "limit": {"type": "integer"}}
    tool = ToolSpec("t", "", {"type": "object", "properties": fields, "required": ["rows"]})
    given = '{"rows": [{"price": 4.20, "code": "12"}], "limit": null}'

    grammar = arguments_of(tool)
    assert jsonschema_rs.is_valid(grammar, json.loads(given)) and "(?=" not in json.dumps(grammar)
    assert not jsonschema_rs.is_valid(grammar, {"rows": []}), "no argument may be skipped"
    assert read_arguments(given, tool) == '{"rows":[{"price": 4.20, "code": "12"}]}'


async def test_copying_is_not_penalised_unless_the_user_says_so(ollama):
    server = await ollama(*[said(CHOICE), said(ARGUMENTS)] * 2, billions=3)
    await run(server)
    await run(server, options={"repeat_penalty": 1.2})
    assert [body["options"]["repeat_penalty"] for body in server.bodies] == [1, 1, 1.2, 1.2]


@pytest.mark.parametrize(("reply", "rate"), [('{"rate": 3.82}', 3.82), ('{"rate": 382}', 382)])
async def test_only_the_value_that_was_nearly_copied_is_asked_for_again(ollama, reply, rate):
    def interest(principal: int, rate: float) -> float:
        return principal * rate / 100

    first = '{"principal": 500, "rate": 382}'
    answers = map(said, ['{"tool": "interest"}', first, reply, first, reply, "Done."])
    server = await ollama(*answers, billions=3)
    agent = Agent("ollama:m", base_url=server.url, tools=[interest], library=False, plans=False)
    async for event in agent.stream("Interest on $500 at 3.82%?"):
        if isinstance(event, CallFinished):
            break
    assert server.bodies[2]["format"]["properties"] == {"rate": {"enum": [3.82, 382]}}
    assert event.arguments == {"principal": 500, "rate": rate}


async def test_a_small_model_compares_the_tools_once_it_has_said_that_one_fits(ollama):
    def in_days(count: int) -> str:
        return "days"

    def in_hours(count: int) -> str:
        return "hours"

    compared = '{"wanted": "a time", "tool": "in_hours"}'
    answers = ['{"tool": "in_days"}', compared, '{"count": 5}', NONE, "At three."]
    server = await ollama(*map(said, answers), billions=3)
    tools = [in_days, in_hours]
    agent = Agent("ollama:m", base_url=server.url, tools=tools, library=False, plans=False)
    assert [call.name for call in (await agent.run("In 5 hours?")).calls] == ["in_hours"]
