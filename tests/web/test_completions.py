"""The OpenAI-compatible endpoint, through the official client."""

import asyncio
import base64
import json
import threading
from http.client import HTTPConnection

import openai
import pytest
from web.support import HOLD, TOKEN, HeldModel, eventually, refused, running

from habilis import Budget
from habilis.errors import ModelError
from habilis.testing import ScriptedModel, call
from habilis.transcript import Media, Message, Reply


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def chat(request):
    def complete(api, *messages, model="habilis", **options):
        with openai.OpenAI(base_url=f"{api.url}/v1", api_key=TOKEN) as client:
            if not request.param:
                done = client.chat.completions.create(model=model, messages=messages, **options)
            else:
                options |= {"stream_options": {"include_usage": True}}
                with client.chat.completions.stream(model=model, messages=messages, **options) as s:
                    done = s.get_final_completion()
        assert done.choices[0].finish_reason == "stop" and done.usage.prompt_tokens > 0
        return done.choices[0].message.content

    return complete


def test_earlier_messages_continue_their_conversation_or_are_retold(server, chat):
    api = server("八\nです", "16", "24", "32")
    opening = [{"role": "system", "content": "Be brief."}, user("3+5")]
    assert chat(api, *opening) == "八\nです" and "Be brief." in api.model.requests[0].last
    history = [*opening, assistant("八\nです")]
    assert chat(api, *history, user("double it")) == "16"
    assert len(api.model.requests[1].items) == 3 and "3+5" not in api.model.requests[1].last

    assert chat(api, *history, user("triple it")) == "24"  # The person edited their message.
    [retold] = api.model.requests[2].items
    assert "3+5" in retold.text and "八" in retold.text and "double" not in retold.text

    newest = api.get("/api/conversations").json()[0]["conversation"]
    api.delete(f"/api/conversations/{newest}")
    assert chat(api, *history, user("triple it"), assistant("24"), user("add 8")) == "32"
    assert "triple it" in api.model.requests[3].last


def test_no_message_can_approve(server, chat):
    api = server(call("mail", to="Ann"), call("mail", to="Ann"))
    paused = chat(api, user("write to Ann"))
    [conversation] = api.get("/api/conversations").json()
    assert 'Run mail(to="Ann")?' in paused and TOKEN not in paused
    assert f"{api.url}/#/chat/{conversation['conversation']}" in paused
    assert "paused" in chat(api, user("write to Ann"), assistant(paused), user("yes"))
    assert api.sent == []


@pytest.mark.parametrize("model", ["habilis", "habilis-plain"])
def test_a_failure_is_an_error_and_is_not_retried(server, chat, model):
    api = server(ModelError("The model is down."), "unused")
    with pytest.raises(openai.APIError, match="The model is down"):
        chat(api, user("hello"), model=model)
    assert len(api.model.requests) == 1


def sent(api, model, stream):
    """An open connection, on which a request has been sent."""
    order = json.dumps({"model": model, "messages": [user("hello")], "stream": stream})
    connection = HTTPConnection(api.base_url.host, api.base_url.port)
    connection.request("POST", "/v1/chat/completions", order, {"authorization": f"Bearer {TOKEN}"})
    return connection


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_stops_the_run(server, stream):
    api = server(f"So far\n{HOLD}")
    connection = sent(api, "habilis", stream)
    eventually(lambda: api.model.requests)
    [listed] = api.get("/api/conversations").json()
    assert listed["status"] == "running"
    connection.close()
    path = f"/api/conversations/{listed['conversation']}"
    eventually(lambda: api.get(path).json()["error"] == "Interrupted.")


def test_bots_are_models_and_images_are_attached(server):
    api = server("a dish", "a picture")
    with openai.OpenAI(base_url=f"{api.url}/v1", api_key=TOKEN) as client:
        assert {"habilis", "habilis-plain", "cook"} <= {model.id for model in client.models.list()}
        assert client.models.retrieve("cook").id == "cook"
        create = client.chat.completions.create
        create(model="cook", messages=[user("dinner")])
        assert "You run a kitchen" in api.model.requests[0].system

        def image(url):
            return [user([{"type": "image_url", "image_url": {"url": url}}])]

        pixels = base64.b64encode(b"pixels").decode()
        create(model="habilis", messages=image(f"data:image/png;base64,{pixels}"))
        assert api.model.requests[1].items[0].media[0].data == b"pixels"
        for wrong, why in [
            ({"messages": image(f"{api.url}/picture.png")}, "No address is fetched"),
            ({"messages": [assistant("hello")]}, "last message"),
            ({"messages": [user("hello")], "n": 2}, r"\$\.n"),
            ({"messages": [user("hello")], "tool_choice": "required"}, "tool_choice"),
        ]:
            with pytest.raises(openai.BadRequestError, match=why):
                create(model="habilis", **wrong)
        with pytest.raises(openai.NotFoundError, match="cook"):
            create(model="gpt", messages=[user("hello")])
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="other").models.list()


def attached(media_type, data):
    url = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
    return {"type": "file", "file": {"filename": "a", "file_data": url}}


@pytest.mark.parametrize("options", [{"model": "habilis-plain"}, {"tool_choice": "none"}])
def test_a_plain_reply_has_no_tools_and_stores_nothing(server, chat, home, options):
    api = server("A\ntitle")
    parts = [
        {"type": "text", "text": "Name it."},
        attached("image/png", b"\x89PNG"),
        attached("text/plain", "メモ".encode()),
    ]
    messages = [{"role": "system", "content": "Be brief."}, user("3+5"), assistant("8")]
    assert chat(api, *messages, user(parts), **options) == "A\ntitle"
    [request] = api.model.requests
    assert (request.system, request.tools) == ("Be brief.", ())
    last = Message("Name it.\n\na:\nメモ", (Media("a", "image/png", b"\x89PNG"),))
    assert request.items == (Message("3+5"), Reply("8"), last)
    assert api.get("/api/conversations").json() == []
    assert [path for path in (home / "outputs").rglob("*") if path.is_file()] == []


def test_with_no_tools_a_bot_keeps_its_instructions(server, chat):
    api = server("a dish")
    assert chat(api, user("dinner"), model="cook", tool_choice="none") == "a dish"
    assert "You run a kitchen" in api.model.requests[0].system
    assert api.model.requests[0].tools == ()


@pytest.mark.parametrize("api_name", ["chat", "openai", "anthropic"])
def test_a_plain_history_is_valid_in_every_api(served, monkeypatch, chat, api_name):
    served("16")
    for role in "MODEL", "WRITER_MODEL", "EXAMINER_MODEL":
        monkeypatch.setenv(f"HABILIS_{role}", f"{api_name}:agent")
    history = [user("3+5"), assistant("8"), user("double it"), assistant(""), user("well?")]
    with running({}) as api:
        assert chat(api, *history, model="habilis-plain") == "16"


@pytest.mark.parametrize("content", [" ", [attached("application/zip", b"\xff")]])
def test_a_plain_request_that_the_model_cannot_read_is_refused(server, content):
    order = {"model": "habilis-plain", "messages": [user(content)]}
    refused(server("unused").post("/v1/chat/completions", json=order), 400)


def test_a_plain_reply_keeps_to_the_time_budget():
    order = {"model": "habilis-plain", "messages": [user("hello")]}
    with running({"model": HeldModel(HOLD, name="agent"), "budget": Budget(seconds=0.05)}) as api:
        assert "0.05 seconds" in refused(api.post("/v1/chat/completions", json=order), 502)


class SilentModel(ScriptedModel):
    """Never replies, and notes that it was asked and that it was stopped."""

    def __init__(self):
        super().__init__()
        self.asked, self.stopped = threading.Event(), threading.Event()

    def open(self, system, tools):
        context = super().open(system, tools)
        context.reply = self.never
        return context

    async def never(self, **options):
        self.asked.set()
        try:
            yield await asyncio.Future()
        finally:
            self.stopped.set()


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_stops_a_plain_reply(stream):
    with running({"model": (model := SilentModel())}) as api:
        connection = sent(api, "habilis-plain", stream)
        assert model.asked.wait(30)
        connection.close()
        assert model.stopped.wait(30)
