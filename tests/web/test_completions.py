"""The OpenAI-compatible endpoint, through the official client."""

import base64
import json
from http.client import HTTPConnection

import openai
import pytest
from web.support import HOLD, TOKEN, eventually

from habilis.errors import ModelError
from habilis.testing import call


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def chat(request):
    def complete(api, *messages, model="habilis"):
        with openai.OpenAI(base_url=f"{api.url}/v1", api_key=TOKEN) as client:
            if not request.param:
                done = client.chat.completions.create(model=model, messages=messages)
            else:
                options = {"stream_options": {"include_usage": True}}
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


def test_a_failure_is_an_error_and_is_not_retried(server, chat):
    api = server(ModelError("The model is down."), "unused")
    with pytest.raises(openai.APIError, match="The model is down"):
        chat(api, user("hello"))
    assert len(api.model.requests) == 1


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_stops_the_run(server, stream):
    api = server(f"So far\n{HOLD}")
    order = json.dumps({"model": "habilis", "messages": [user("hello")], "stream": stream})
    connection = HTTPConnection(api.base_url.host, api.base_url.port)
    connection.request("POST", "/v1/chat/completions", order, {"authorization": f"Bearer {TOKEN}"})
    eventually(lambda: api.model.requests)
    [running] = api.get("/api/conversations").json()
    assert running["status"] == "running"
    connection.close()
    path = f"/api/conversations/{running['conversation']}"
    eventually(lambda: api.get(path).json()["error"] == "Interrupted.")


def test_bots_are_models_and_images_are_attached(server):
    api = server("a dish", "a picture")
    with openai.OpenAI(base_url=f"{api.url}/v1", api_key=TOKEN) as client:
        assert {"habilis", "cook"} <= {model.id for model in client.models.list()}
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
