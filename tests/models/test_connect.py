import pytest
from models.stub import ask, hello

from habilis.errors import UsageError
from habilis.models import KEY_VARIABLES, connect, cost
from habilis.transcript import Message, Usage

ALL_KEYS = {variable: variable.lower() for variable in KEY_VARIABLES}
URL = "http://127.0.0.1:1/v1"


@pytest.mark.parametrize(
    ("variable", "prefix", "host"),
    [
        ("OPENAI_API_KEY", "openai:", "https://api.openai.com/"),
        ("ANTHROPIC_API_KEY", "anthropic:", "https://api.anthropic.com/"),
        ("GEMINI_API_KEY", "gemini:", "https://generativelanguage.googleapis.com/"),
        ("OPENROUTER_API_KEY", "openrouter:", "https://openrouter.ai/"),
        ("DEEPSEEK_API_KEY", "deepseek:", "https://api.deepseek.com/"),
    ],
)
def test_the_key_that_is_set_chooses_the_model(variable, prefix, host):
    model = connect(None, environ={"OPENAI_API_KEY": " ", variable: "key"})
    assert model.name.startswith(prefix) and model.endpoint.startswith(host)


def test_names_and_endpoints():
    assert connect("ollama:qwen3:8b", environ={}).name == "ollama:qwen3:8b"
    azure = connect("azure:mine", environ=ALL_KEYS | {"AZURE_OPENAI_ENDPOINT": "https://a.test/"})
    assert azure.endpoint == "https://a.test/openai/v1"


@pytest.mark.parametrize(
    ("spec", "settings", "advice"),
    [
        (None, {}, "HABILIS_MODEL"),
        ("gpt-6", {}, "PROVIDER:NAME"),
        ("openai:", {}, "PROVIDER:NAME"),
        ("anthropic:m", {"environ": {"OPENAI_API_KEY": "secret"}}, "set ANTHROPIC_API_KEY"),
        ("chat:m", {"environ": ALL_KEYS | {"OPENAI_BASE_URL": URL}}, "HABILIS_BASE_URL"),
        ("azure:m", {"environ": ALL_KEYS}, "AZURE_OPENAI_ENDPOINT"),
        ("chat:m", {"base_url": "localhost:8080"}, "http://"),
        ("chat:m", {"base_url": "http://me:secret@host:port"}, "http://"),
        ("chat:m", {"base_url": URL, "api_key": "secret\nx: y"}, "line break"),
        (
            "chat:m",
            {"base_url": "http://a.test", "environ": {"ALL_PROXY": "socks5://host"}},
            "ALL_PROXY",
        ),
        ("chat:m", {"base_url": URL, "options": {"tools": []}}, "'tools'"),
        ("chat:m", {"base_url": URL, "options": {"seed": object()}}, "JSON"),
    ],
)
def test_a_wrong_setting_gets_one_line_of_advice(spec, settings, advice):
    with pytest.raises(UsageError, match=advice) as raised:
        connect(spec, **{"environ": {}} | settings)
    assert "\n" not in str(raised.value) and "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("preset", "api", "header", "limit"),
    [
        ("openai", "openai", "authorization: Bearer openai_api_key", "max_output_tokens"),
        ("azure", "openai", "api-key: azure_openai_api_key", "max_output_tokens"),
        ("anthropic", "anthropic", "x-api-key: anthropic_api_key", "max_tokens"),
        ("chat", "chat", "authorization: Bearer openai_api_key", "max_completion_tokens"),
        *(
            (name, "chat", f"authorization: Bearer {name}_api_key", "max_tokens")
            for name in ("ollama", "gemini", "openrouter", "deepseek")
        ),
    ],
)
async def test_each_provider_gets_its_own_key_and_spelling(stub, preset, api, header, limit):
    server = await stub(hello(api))
    await ask(server.open(preset, environ=ALL_KEYS, options={"max_completion_tokens": 9}))

    (seen,) = server.seen
    assert [f"{k}: {v}" for k, v in seen.headers.items() if "api_key" in v] == [header]
    assert {field: value for field, value in seen.body.items() if "max_" in field} == {limit: 9}


async def test_an_option_set_to_none_removes_a_default(stub):
    server = await stub(hello("chat"))
    await ask(server.open("chat", options={"stream_options": None}), stream=True)
    assert "stream_options" not in server.bodies[0]


async def test_claude_on_openrouter_is_asked_to_cache(stub):
    server = await stub(hello("chat"))
    context = connect("openrouter:anthropic/x", base_url=server.url, environ={}).open("", [])
    context.append(Message("Hello"))
    await ask(context)
    assert server.bodies[0]["cache_control"] == {"type": "ephemeral"}


async def test_credentials_in_the_url_are_sent_but_not_shown(stub):
    server = await stub(hello("chat"))
    url = server.url.replace("//", "//me:secret@") + "/?token=hidden"
    await ask(server.open("chat", base_url=url))

    assert connect("chat:m", base_url=url, environ={}).endpoint == server.url
    assert server.seen[0].line.startswith("POST /v1/chat/completions?token=hidden ")
    assert server.seen[0].headers["authorization"] == "Basic bWU6c2VjcmV0"


def test_cost():
    usage = Usage(1, input_tokens=100_000, output_tokens=10_000, cache_read_tokens=40_000)
    listed = 0.06 * 2.50 + 0.04 * 1.25 + 0.01 * 10
    assert cost("openai:gpt-4o", usage) == cost("chat:gpt-4o", usage) == pytest.approx(listed)
    for name in ("openai:no-such-model", "ollama:gpt-oss", "scripted", "nobody:nothing"):
        assert cost(name, usage) is None


@pytest.mark.parametrize("variable", ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "DEEPSEEK_API_KEY"])
def test_default_models_have_a_price(variable):
    assert cost(connect(None, environ={variable: "key"}).name, Usage(1, 1000, 1000)) > 0
