"""Tool calling through constrained decoding, for a model whose own calls cannot be relied on.

The model first chooses among the tools for the job, then among the built-ins, and only then
speaks. Given a branch for free text beside the tools, a small model takes it and guesses.
"""

import os
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING

from habilis.constants import BUILT_INS
from habilis.errors import MalformedCall
from habilis.models.codec import Json, as_object, encode, result_text
from habilis.models.grammar import NO_TOOL, choice_among, describe, with_numbers
from habilis.models.protocol import Piece, ToolUse
from habilis.prompts import prompt
from habilis.transcript import Item, Message, Reply, ToolCall, ToolResult, ToolSpec

if TYPE_CHECKING:
    from habilis.models.model import RemoteModel


async def constrained_reply(
    model: "RemoteModel",
    system: str,
    tools: Sequence[ToolSpec],
    items: Sequence[Item],
    stream: bool,
    use_tools: ToolUse,
) -> AsyncGenerator[Piece, None]:
    """The pieces of the next reply. A choice of no tool is yielded as its `Usage`."""
    for choices in _stages(tools, use_tools):
        may_decline = use_tools is True
        listing = "\n".join(map(describe, choices))
        context = model.open_native(
            f"{system}\n\n{prompt('choose_tool')}\n\n{listing}",
            [],
            choice_among(choices, may_decline),
        )
        for item in _as_text(items, calls_as_json=True):
            context.append(item)
        async with aclosing(context.reply(stream=False)) as pieces:
            async for piece in pieces:
                if not isinstance(piece, Reply):
                    yield piece
        assert isinstance(piece, Reply)
        chosen = as_object(piece.text) or {}
        if tool := next((tool for tool in choices if tool.name == chosen.get("tool")), None):
            yield Reply("", (_call(tool, chosen),), piece.usage)
            return
        yield piece.usage
        if chosen.get("tool") != NO_TOOL:
            raise MalformedCall("it was cut off" if piece.cut_off else "it named no tool")
    context = model.open_native(f"{system}\n\n{prompt('no_tool')}", [])
    for item in _as_text(items, calls_as_json=False):
        context.append(item)
    async with aclosing(context.reply(stream=stream)) as pieces:
        async for piece in pieces:
            yield piece


def _stages(tools: Sequence[ToolSpec], use_tools: ToolUse) -> list[list[ToolSpec]]:
    if isinstance(use_tools, str):
        stages = [[tool for tool in tools if tool.name == use_tools]]
    else:
        built_ins = [tool for tool in tools if tool.name in BUILT_INS and tool.name != "use_tool"]
        stages = [[tool for tool in tools if tool.name not in BUILT_INS], built_ins]
    return [stage for stage in stages if stage and use_tools]


def _call(tool: ToolSpec, chosen: Json) -> ToolCall:
    arguments = with_numbers(chosen.get("arguments", {}), tool.parameters)
    return ToolCall(os.urandom(5).hex()[:9], tool.name, encode(arguments).decode())


def _as_text(items: Sequence[Item], calls_as_json: bool) -> list[Item]:
    """The conversation as plain turns that alternate, as many chat templates demand."""
    turns: list[Message | Reply] = []
    called: dict[str, ToolCall] = {}
    for item in items:
        turn: Message | Reply
        if isinstance(item, ToolResult):
            call = called[item.call_id]
            source = call.name if calls_as_json else f"{call.name} {call.arguments}"
            turn = Message(f"Result of {source}:\n{result_text(item)}")
        elif isinstance(item, Reply):
            called |= {call.id: call for call in item.calls}
            lines = [f'{{"tool": "{c.name}", "arguments": {c.arguments}}}' for c in item.calls]
            turn = Reply("\n".join([item.text, *(lines if calls_as_json else ())]).strip())
        else:
            turn = item
        if isinstance(turn, Message) and turns and isinstance(before := turns[-1], Message):
            turns[-1] = Message(f"{before.text}\n\n{turn.text}", before.media + turn.media)
        elif turn.text or isinstance(turn, Message):
            turns.append(turn)
    return [*turns]
