"""Parse a request in each API's JSON, and refuse what a real provider would."""

import json
import re
from base64 import b64decode
from collections.abc import Iterator
from typing import Any

from habilis.errors import ModelError
from habilis.models.codec import ERROR_PREFIX, Json, as_object
from habilis.models.protocol import ModelRequest
from habilis.transcript import Item, Media, Message, Reply, ToolCall, ToolResult, ToolSpec


def chat(body: Json) -> ModelRequest:
    """Parse a Chat Completions request."""
    system, entries = _split_system(body["messages"])
    items: list[Item] = []
    for entry in entries:
        if entry["role"] == "assistant":
            calls = tuple(
                ToolCall(call["id"], call["function"]["name"], call["function"]["arguments"])
                for call in entry.get("tool_calls", ())
            )
            _require(calls or entry.get("content") is not None, "An assistant message is empty.")
            items.append(Reply(_text(entry.get("content")), calls))
        elif entry["role"] == "tool":
            items.append(_result(entry["tool_call_id"], entry["content"]))
        else:
            items.append(_user_message(entry))
    tools = [_tool(tool["function"], "parameters") for tool in body.get("tools", ())]
    return _checked_request(body, system, tools, items)


def responses(body: Json) -> ModelRequest:
    """Parse a Responses request."""
    system, entries = _split_system(body["input"])
    items: list[Item] = []
    for entry in entries:
        if entry.get("type") == "function_call_output":
            items.append(_result(entry["call_id"], entry["output"]))
        elif entry.get("type") == "function_call":
            before = items.pop() if items and isinstance(items[-1], Reply) else Reply()
            assert isinstance(before, Reply)
            call = ToolCall(entry["call_id"], entry["name"], entry["arguments"])
            items.append(Reply(before.text, (*before.calls, call)))
        elif entry.get("role") == "assistant":
            items.append(Reply(_text(entry["content"])))
        elif entry.get("type") != "reasoning":
            items.append(_user_message(entry))
    tools = [_tool(tool, "parameters") for tool in body.get("tools", ())]
    return _checked_request(body, system, tools, items)


def anthropic(body: Json) -> ModelRequest:
    """Parse a Messages request."""
    _require(isinstance(body.get("max_tokens"), int), "max_tokens is required.")
    items: list[Item] = []
    role = "assistant"
    for turn in body["messages"]:
        _require({role, turn["role"]} == {"user", "assistant"}, "Roles must alternate.")
        role, blocks = turn["role"], _parts(turn["content"])
        _require(blocks, "A turn is empty.")
        for block in blocks:
            _require(block["type"] != "text" or block["text"].strip(), "A text block is blank.")
        items += _user_turn(blocks) if role == "user" else [_assistant_turn(blocks)]
    tools = [_tool(tool, "input_schema") for tool in body.get("tools", ())]
    return _checked_request(body, _text(body.get("system")), tools, items)


def _assistant_turn(blocks: list[Json]) -> Reply:
    calls = tuple(
        ToolCall(block["id"], block["name"], json.dumps(block["input"], ensure_ascii=False))
        for block in blocks
        if block["type"] == "tool_use"
    )
    for call in calls:
        _require(re.fullmatch(r"[\w-]+", call.id, re.ASCII), f"The id {call.id!r} is not valid.")
    return Reply(_text(blocks), calls)


def _user_turn(blocks: list[Json]) -> Iterator[Item]:
    """Split a turn into results and messages. A message takes the attachments before its text."""
    media: list[Media] = []
    for block in blocks:
        if "source" in block:
            source = block["source"]
            media.append(Media("", source["media_type"], b64decode(source["data"])))
        elif block["type"] == "text":
            yield Message(block["text"], tuple(media))
            media = []
        else:
            _require(not media, "Tool results must come first in their turn.")
            text = _text(block.get("content"))
            yield ToolResult(block["tool_use_id"], text, block.get("is_error", False))
    if media:
        yield Message("", tuple(media))


def _split_system(entries: list[Json]) -> tuple[str, list[Json]]:
    if entries and entries[0].get("role") == "system":
        return _text(entries[0]["content"]), entries[1:]
    return "", entries


def _parts(content: str | list[Json] | None) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _text(content: str | list[Json] | None) -> str:
    return "".join(part.get("text", "") for part in _parts(content))


def _user_message(entry: Json) -> Message:
    _require(entry["role"] == "user", f"A {entry['role']} message is out of place.")
    parts = _parts(entry["content"])
    return Message(_text(parts), tuple(_media(part) for part in parts if "text" not in part))


def _media(part: Json) -> Media:
    file = part.get("file", part)
    url = file.get("file_data") or part["image_url"]
    header, _, data = (url if isinstance(url, str) else url["url"]).partition(";base64,")
    return Media(file.get("filename", ""), header.removeprefix("data:"), b64decode(data))


def _result(call_id: str, content: str | list[Json]) -> ToolResult:
    text = _text(content)
    return ToolResult(call_id, text.removeprefix(ERROR_PREFIX), text.startswith(ERROR_PREFIX))


def _tool(tool: Json, schema_field: str) -> ToolSpec:
    return ToolSpec(tool["name"], tool.get("description", ""), tool[schema_field])


def _checked_request(
    body: Json, system: str, tools: list[ToolSpec], items: list[Item]
) -> ModelRequest:
    _require(tools or not {"tools", "tool_choice"} & body.keys(), "There are no tools to choose.")
    _require(len(tools) <= 128, "There are more than 128 tools.")
    _require(len({tool.name for tool in tools}) == len(tools), "Two tools have the same name.")
    for tool in tools:
        _require_name(tool.name)
        _require(tool.parameters.get("type") == "object", f"{tool.name} must take an object.")
    _require(items and not isinstance(items[-1], Reply), "The history must end with the user.")
    _check_calls(items)
    use_tools = body.get("tool_choice") not in ("none", {"type": "none"})
    return ModelRequest(system, tuple(tools), tuple(items), use_tools)


def _check_calls(items: list[Item]) -> None:
    """Require each call to have a unique id and one result, before anything else is said."""
    seen: set[str] = set()
    waiting: set[str] = set()
    for item in items:
        if isinstance(item, ToolResult):
            _require(item.call_id in waiting, f"No call awaits the result {item.call_id!r}.")
            waiting.remove(item.call_id)
            continue
        _require(not waiting, f"These calls have no result: {sorted(waiting)}.")
        for call in item.calls if isinstance(item, Reply) else ():
            _require(call.id and call.id not in seen, f"The id {call.id!r} is empty or repeated.")
            _require(as_object(call.arguments) is not None, f"{call.id} has broken arguments.")
            _require_name(call.name)
            seen.add(call.id)
            waiting.add(call.id)
    _require(not waiting, f"These calls have no result: {sorted(waiting)}.")


def _require_name(name: str) -> None:
    _require(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), f"{name!r} is not a valid tool name.")


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise ModelError(message, status=400)
