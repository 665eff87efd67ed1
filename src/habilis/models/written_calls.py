"""Find tool calls that a model wrote as text, where it should have used the API's own form."""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from habilis.transcript import ToolSpec

# Only the start of a text is searched, and only so many brackets tried, to bound the work.
MAX_CHARACTERS = 50_000
MAX_TRIES = 200
_NAME_KEYS = ("name", "tool", "tool_name", "function", "action")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "action_input")
_TAGS = r"</?tool_calls?>|\[TOOL_CALLS\]|<\|python_tag\|>"
_MARKUP = re.compile(r"<tool_calls?>|\[TOOL_CALLS\]|<function=")
_WRAPPING = re.compile(rf'{_TAGS}|```\w*|"tool_calls"|"type": ?"function"|[\s`\[\]{{}},:]+')
_FUNCTION = re.compile(r"<function=([\w.-]+)>(.*?)(?:</function>|\Z)", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([\w.-]+)>\n?(.*?)\n?(?:</parameter>|\Z)", re.DOTALL)
_PYTHON = re.compile(rf"^(?:{_TAGS}|[ \t`\[])*+((?:print\()?(?:\w+\.)?(\w+)\()", re.MULTILINE)
_OPENINGS = ("{", "[", "`", "<tool_call", "<function=", "<|python_tag|>", "print(")
Tools = Mapping[str, ToolSpec]


class WrittenCall(NamedTuple):
    """A call found in a text. `arguments` is None if they cannot be read."""

    name: str
    arguments: Any
    start: int
    end: int


def written_calls(text: str, tools: Tools) -> list[WrittenCall]:
    """Find the calls in a text: JSON, `<tool_call>`, `<function=…>`, or a line of Python."""
    text = text[:MAX_CHARACTERS]
    if not any(bracket in text for bracket in "{[<("):
        return []
    found: list[WrittenCall] = []
    candidates = [*_in_tags(text, tools), *_in_json(text, tools), *_in_python(text, tools)]
    candidates += _as_python_dict(text, tools)
    for call in sorted(candidates, key=lambda call: call.start):
        if not found or call.start >= found[-1].end:
            found.append(call)
    if not found and (markup := _MARKUP.search(text)):
        return [WrittenCall("", None, markup.start(), len(text))]
    return found


def is_only(calls: list[WrittenCall], text: str) -> bool:
    """Whether the text holds nothing but those calls and their fences or tags."""
    edges = [0, *(edge for call in calls for edge in (call.start, call.end)), len(text)]
    between = (text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    return not _WRAPPING.sub("", " ".join(between))


def may_begin_call(start: str, tools: Tools) -> bool:
    """Whether a reply that starts like this could turn out to be nothing but a call."""
    start = start.lstrip()
    openings = (*_OPENINGS, *(f"{name}(" for name in tools))
    return any(start.startswith(opening) or opening.startswith(start) for opening in openings)


def _in_tags(text: str, tools: Tools) -> Iterator[WrittenCall]:
    for match in _FUNCTION.finditer(text):
        name, body = match.groups()
        schemas = tools[name].parameters.get("properties", {}) if name in tools else {}
        tagged = {
            key: _parameter_value(value, schemas.get(key))
            for key, value in _PARAMETER.findall(body)
        }
        yield WrittenCall(name, tagged or body.strip(), *match.span())


def _parameter_value(value: str, schema: Any) -> Any:
    """Read a `<parameter>`, which holds a string as it is and anything else as JSON."""
    if isinstance(schema, dict) and schema.get("type") == "string":
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


def _in_json(text: str, tools: Tools) -> Iterator[WrittenCall]:
    decoder = json.JSONDecoder(strict=False)
    starts = re.finditer(r'\{\s*"', text)
    for start, _ in zip((match.start() for match in starts), range(MAX_TRIES), strict=False):
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            named = re.match(rf'\{{\s*"(?:{"|".join(_NAME_KEYS)})":\s*"([\w-]+)"', text[start:])
            if named and named[1] in tools:
                yield WrittenCall(named[1], None, start, len(text))
        else:
            if call := _call_in(value, tools):
                yield WrittenCall(*call, start, end)


def _as_python_dict(text: str, tools: Tools) -> Iterator[WrittenCall]:
    """Find a call written as JSON with single quotes."""
    if match := re.search(r"\{\s*'\w+'\s*:.*\}", text[:5000], re.DOTALL):
        try:
            with warnings.catch_warnings(action="ignore"):
                value = json.loads(json.dumps(ast.literal_eval(match[0]), allow_nan=False))
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            return
        if isinstance(value, dict) and (call := _call_in(value, tools)):
            yield WrittenCall(*call, *match.span())


def _call_in(value: dict[str, Any], tools: Tools) -> tuple[str, Any] | None:
    """Return the name and arguments, if the object has the shape of a call."""
    if isinstance(value.get("function"), dict):
        value = value["function"]
    name = next((value[key] for key in _NAME_KEYS if isinstance(value.get(key), str)), None)
    key = next((key for key in _ARGUMENT_KEYS if key in value), None)
    if name is None or value.keys() - {*_NAME_KEYS, *_ARGUMENT_KEYS, "id", "type"}:
        return None
    # A model may also make a tool up, but data seldom has just these two keys.
    if name in tools or value.keys() == {"name", "arguments"}:
        return name, value[key] if key else {}
    return None


def _in_python(text: str, tools: Tools) -> Iterator[WrittenCall]:
    for match, _ in zip(_PYTHON.finditer(text), range(MAX_TRIES), strict=False):
        if (name := match[2]) not in tools:
            continue
        closings = re.compile(r"\)(?=[ \t`\]]*(?:$|</))", re.MULTILINE).finditer(text, match.end())
        for closing, _ in zip(closings, range(5), strict=False):
            if call := _parse_call(text[match.start(1) : closing.end()]):
                yield WrittenCall(
                    name, _literal_arguments(call, tools[name]), match.start(1), closing.end()
                )
                break


def _parse_call(source: str) -> ast.Call | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            call = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    match call:
        case ast.Call(func=ast.Name("print"), args=[ast.Call() as inner]):
            return inner
    return call if isinstance(call, ast.Call) else None


def _literal_arguments(call: ast.Call, tool: ToolSpec) -> dict[str, Any] | None:
    """Return a Python call's arguments by name, or None unless all are literals."""
    names = list(tool.parameters.get("properties", ()))
    try:
        given = [*zip(names[: len(call.args)], call.args, strict=True)]
        given += [(keyword.arg, keyword.value) for keyword in call.keywords]
        values = {name: ast.literal_eval(node) for name, node in given}
        arguments: dict[str, Any] = json.loads(json.dumps(values, allow_nan=False))
    except (ValueError, TypeError, RecursionError):
        return None
    return arguments
