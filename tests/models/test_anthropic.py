import json

import pytest
from models.stub import ask, claude, error, hello, reply_of, streamed_text, text_block

from habilis.errors import ContextOverflow, MalformedCall, ModelError, Refusal
from habilis.events import Notice

SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
PAUSED = claude(text_block("Looking. "), SEARCH, stop_reason="pause_turn")


async def test_caching_is_on_for_the_system_prompt_and_the_history(stub):
    server = await stub(hello("anthropic"))
    await ask(server.open("anthropic"))

    (seen,) = server.seen
    assert seen.body["cache_control"] == {"type": "ephemeral"}
    assert seen.body["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert seen.headers["anthropic-version"] == "2023-06-01"


async def test_a_paused_turn_is_sent_back_and_continued(stub, stream):
    server = await stub(PAUSED, claude(text_block("Found."), usage={"output_tokens": 3}))
    *deltas, reply = await ask(server.open("anthropic"), stream)

    assert server.bodies[1]["messages"][1:] == [{"role": "assistant", "content": PAUSED["content"]}]
    assert (reply.text, reply.usage.model_calls) == ("Looking. Found.", 2)
    assert streamed_text(deltas) == (reply.text if stream else "")
    assert json.loads(reply.native) == [*PAUSED["content"], text_block("Found.")]


@pytest.mark.parametrize(
    ("reason", "kind", "requests"),
    [
        ("refusal", Refusal, 1),
        ("model_context_window_exceeded", ContextOverflow, 1),
        ("schema_enforcement_failed", MalformedCall, 1),
        ("pause_turn", ModelError, 11),
    ],
)
async def test_bad_endings(stub, reason, kind, requests):
    server = await stub(claude(text_block("Par"), stop_reason=reason))
    with pytest.raises(ModelError) as raised:
        await ask(server.open("anthropic"))
    assert (type(raised.value), raised.value.code, len(server.seen)) == (kind, reason, requests)


async def test_blank_thinking_is_replayed_and_blank_text_is_not(stub):
    thinking = {"type": "thinking", "thinking": "", "signature": "s"}
    server = await stub(claude(thinking, text_block("\n"), text_block("Hi")))
    reply = await reply_of(server.open("anthropic"))
    assert json.loads(reply.native) == [thinking, text_block("Hi")]


async def test_thinking_bound_to_another_prefix_is_dropped_from_then_on(stub):
    bound = error(400, "The block is bound to a different conversation")
    server = await stub(bound, hello("anthropic"), bound)
    context = server.open("anthropic")
    notice, _ = await ask(context)
    with pytest.raises(ModelError, match="bound to"):
        await ask(context)

    assert isinstance(notice, Notice) and len(server.seen) == 3
    for seen in server.seen[1:]:
        assert seen.headers["anthropic-beta"] == "thinking-binding-controls-2026-08-01"
        assert seen.body["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}


async def test_a_long_reply_is_streamed_on_the_wire(stub):
    server = await stub(hello("anthropic"))
    assert len(await ask(server.open("anthropic", options={"max_tokens": 64000}))) == 1
    assert server.bodies[0]["stream"] is True
