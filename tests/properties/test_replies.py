"""What a model or its server sends, mangled."""

import asyncio
import json
import re
from contextlib import suppress
from unittest.mock import patch

import jsonschema_rs
import msgspec
import pytest
from hypothesis import strategies as st
from models.stub import Stub, ask, sse
from properties.fuzzing import JSON, given, made_of, mutated, split

from habilis import arguments
from habilis.errors import ModelError, ToolError
from habilis.events import TextDelta
from habilis.forge.roles import prose_and_blocks
from habilis.models import failures, remote
from habilis.models.thinking import ThinkFilter, without_thinking
from habilis.models.transport import EventParser
from habilis.testing import rendering
from habilis.transcript import Reply, ToolCall

REPLY = Reply("A sentence of more than one piece.", (ToolCall("c1", "add", '{"a": 1}'),))
APIS = {"chat": "chat", "openai": "responses", "anthropic": "anthropic"}
LINES = ["data: a", "data:b", "data:  c", "data: 語", "event: e", ": note", "id: 1", "", ""]


@given(st.lists(st.sampled_from(LINES)), st.sampled_from(["\n", "\r\n", "\r"]), st.data())
def test_events_are_the_same_however_the_bytes_are_split(lines, newline, data):
    expected, fields = [], []
    for line in [*lines, ""]:
        if line.startswith("data:"):
            fields.append(line[5:].removeprefix(" "))
        elif not line and fields:
            expected.append("\n".join(fields).encode())
            fields = []
    parser, stream = EventParser(), (newline.join(lines) + newline * 2).encode()
    assert [event for chunk in split(data, stream) for event in parser.feed(chunk)] == expected


@given(made_of("<think>", "</think>", "<th", " ", "\n", "a", most=8), st.data())
def test_streamed_text_is_the_whole_text_less_its_thinking(text, data):
    screen, text = ThinkFilter(), text + "."
    shown = "".join(map(screen.feed, split(data, text)))
    if "</think>" not in shown:  # A closing tag alone is known only once the reply is whole.
        assert shown == without_thinking(text)
    assert shown == re.sub(r"(?s)\A\s*<think>(.*?</think>\s*|.*)", "", text)


async def pieces_from(provider, body, stream):
    server = Stub([body])
    await server.start()
    try:
        context = server.open(provider)
        with (
            patch.object(failures, "MAX_RETRIES", 0),
            patch.object(remote, "POLL_DEADLINE_SECONDS", 0),
            suppress(ModelError),
        ):
            return await ask(context, stream)
        return []
    finally:
        await server.stop()


@pytest.mark.parametrize("provider", APIS)
@pytest.mark.parametrize("stream", [False, True])
@given(st.data())
def test_a_mangled_reply_is_well_formed_or_a_model_error(provider, stream, data):
    body = getattr(rendering, APIS[provider])(REPLY, "m")
    if stream:
        events = "".join(getattr(rendering, f"{APIS[provider]}_stream")(body))
        body = [json.loads(each) for each in re.findall(r"data: (\{.*)", events)]
    body = data.draw(mutated(body))
    if pieces := asyncio.run(pieces_from(provider, sse(*body) if stream else body, stream)):
        *earlier, reply = pieces
        assert all(isinstance(each.text, str) for each in earlier if isinstance(each, TextDelta))
        assert msgspec.json.decode(msgspec.json.encode(reply), type=Reply) == reply
        assert len({call.id for call in reply.calls}) == len(reply.calls)
        assert isinstance(json.loads(reply.native), list)


def test_a_piece_of_text_that_is_no_text_is_not_shown():
    blocks = [{"type": "text", "text": text} for text in ("Hi", 5)]
    events = [{"type": "content_block_start", "content_block": each} for each in blocks]
    body = sse(events[0], events[1], events[0], {"type": "message_stop"})
    pieces = asyncio.run(pieces_from("anthropic", body, True))
    assert all(isinstance(piece.text, str) for piece in pieces)


@given(made_of("```\n", "````\n", "```py\n", "``` \r\n", "```", "a\n", "\n", "`"))
def test_blocks_end_at_the_first_fence_of_their_own_length(text):
    plainly = re.compile(r"(?ms)^(`{3,})[^`\n]*\n(.*?)^\1[ \t]*\r?$")
    assert prose_and_blocks(text) == (plainly.sub("", text), [m[1] for m in plainly.findall(text)])


TREE = {"$ref": "#/$defs/tree"}
SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "array", "items": {"type": "integer"}}, "b": TREE, "x": True},
    "$defs": {
        "tree": {
            "anyOf": [
                {"type": "array", "items": TREE},
                {"type": "object", "properties": {"a": TREE}},
                {"enum": [1, None]},
            ]
        }
    },
}
VALUES = JSON | JSON.map(json.dumps) | st.just("\ud800")


@given(st.dictionaries(st.sampled_from("abx"), VALUES), made_of('"', "{", "\\", "1", most=1))
def test_arguments_are_refused_or_fit_their_schema(value, tail):

    for written in (value, json.dumps(value) + tail):
        with suppress(ToolError):
            checked = arguments.ArgumentValidator(SCHEMA).check(arguments.parse(written))
            assert jsonschema_rs.is_valid(SCHEMA, checked)
            assert checked.get("x") == value.get("x")


def test_a_union_that_refers_to_itself_is_opened_once():
    root = {"$defs": {"tree": {"anyOf": [dict(TREE), dict(TREE), {"type": "null"}]}}}
    assert arguments.alternatives(TREE, root) == [{"type": "null"}]
