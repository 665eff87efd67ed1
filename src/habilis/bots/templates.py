"""Fill in a manifest's templates: text, JSON data, and documents such as iCalendar files.

A template is a Python format string whose fields can name an argument and do nothing else.
"""

import html
import json
import os
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from string import Formatter
from typing import Any
from urllib.parse import quote

from habilis.errors import ToolError
from habilis.text import Text

Arguments = Mapping[str, Any]
_NAME = re.compile(r"[\w-]+")
_SPEC = re.compile(r"(?!.*\d{4})[^{}]*", re.DOTALL)  # A width could ask for gigabytes.
_FORMATTER = Formatter()

MAX_LINE_BYTES = 75
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)
_LINE_FORMATS = ("text/calendar", "text/vcard", "text/x-vcard", "text/x-vcalendar")
# A content line: its name and parameters, up to the first colon outside quotes and fields.
_CONTENT_LINE = re.compile(r'((?:[^:"{]|"[^"]*"|\{[^}]*\})*+):(.*)')
_TIMES = {"DTSTART", "DTEND", "DTSTAMP", "DUE", "CREATED", "LAST-MODIFIED", "RECURRENCE-ID"}
_NOT_TEXT = {"URL", "ATTENDEE", "ORGANIZER", "ATTACH", "RRULE", "GEO", "EXDATE", "RDATE"}
_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]")
_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")


class Template:
    """A format string over a function's arguments.

    Raises ValueError for a field that reaches into its value, such as `{a.b}` or `{a[0]}`.
    """

    def __init__(self, text: str) -> None:
        try:
            self._parts = list(_FORMATTER.parse(text))
        except ValueError as error:
            raise ValueError(Text("{error}; write a brace as {{{{ or }}}}", error=error)) from None
        self.names = [name for _, name, _, _ in self._parts if name is not None]
        for _, name, spec, conversion in self._parts:
            plain = _NAME.fullmatch(name or "") and _SPEC.fullmatch(spec or "")
            if name is not None and not (plain and conversion in (None, "r", "s", "a")):
                field = f"{name}!{conversion}" if conversion else name
                field = f"{field}:{spec}" if spec else field
                raise ValueError(
                    Text(
                        "{{{field}}} is not a plain argument name; write a brace as {{{{ or }}}}",
                        field=field,
                    )
                )
        self.is_one_field = len(self.names) == 1 and text == f"{{{self.names[0]}}}"

    def fill(self, arguments: Arguments, escape: Callable[[str], str] = str) -> str:
        """Fill in the fields. A missing argument is empty, and no value is read as a template."""
        pieces = []
        for literal, name, spec, conversion in self._parts:
            pieces.append(literal)
            if name is not None:
                value = arguments.get(name)
                try:
                    shown = _FORMATTER.convert_field(value, conversion)
                    text = "" if value is None else format(shown, spec or "")
                except (ValueError, TypeError, OverflowError) as error:
                    raise ToolError(
                        Text("Invalid argument {name!r}: {error}", name=name, error=error)
                    ) from None
                pieces.append(escape(text))
        return "".join(pieces)


class DataTemplate:
    """JSON whose strings are templates. One that is exactly `{name}` keeps its value's type."""

    def __init__(self, data: Any) -> None:
        self.names: list[str] = []
        self._data = _map_leaves(data, self._compile)

    def fill(self, arguments: Arguments) -> Any:
        def filled(leaf: Any) -> Any:
            if not isinstance(leaf, Template):
                return leaf
            return arguments.get(leaf.names[0]) if leaf.is_one_field else leaf.fill(arguments)

        return _map_leaves(self._data, filled)

    def _compile(self, leaf: Any) -> Any:
        if not isinstance(leaf, str):
            return leaf
        template = Template(leaf)
        self.names += template.names
        return template


def _map_leaves(data: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(data, dict):
        return {key: _map_leaves(value, change) for key, value in data.items()}
    return [_map_leaves(item, change) for item in data] if isinstance(data, list) else change(data)


class DocumentTemplate:
    """A file's text as a template, whose arguments are escaped for its media type."""

    def __init__(self, text: str, mime_type: str) -> None:
        self._type = mime_type.partition(";")[0].strip().lower()
        if not _MEDIA_TYPE.fullmatch(self._type):
            raise ValueError(
                Text(
                    "the mime_type {mime_type!r} should look like text/calendar",
                    mime_type=mime_type,
                )
            )
        self._whole = Template(text)
        self.names = [name for name in self._whole.names if name not in ("uid", "now")]
        unfolded = re.sub(r"\n[ \t]", "", text).split("\n") if self._type in _LINE_FORMATS else []
        self._lines = [_ContentLine(line) for line in unfolded if line.strip()]

    def url(self, arguments: Arguments) -> str:
        """Fill in the document, and return it as a `data:` URL.

        iCalendar wants each event to have an id and a time stamp, so those are supplied.
        """
        now = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
        arguments = {"uid": os.urandom(8).hex(), "now": now, **arguments}
        if self._lines:
            text = "".join(_fold_line(line.fill(arguments)) for line in self._lines)
        else:
            text = self._whole.fill(arguments, _escape_for(self._type))
        return f"data:{self._type};charset=utf-8,{quote(text, safe='')}"


class _ContentLine:
    """One property of an iCalendar or vCard file (RFC 5545, section 3.1)."""

    def __init__(self, line: str) -> None:
        match = _CONTENT_LINE.fullmatch(line)
        self._name = re.split("[;:]", line)[0].upper()
        if not match or "{" in self._name:
            raise ValueError(
                Text("the template's line {line!r} must start with a name and a colon", line=line)
            )
        self._head, self._value = Template(match[1]), Template(match[2])

    def fill(self, arguments: Arguments) -> str:
        head = self._head.fill(arguments, _checked_parameter)
        if self._name in _TIMES and self._value.is_one_field:
            return self._time(head, self._value.fill(arguments))
        escape = _require_one_line if self._name in _NOT_TEXT else _escape_text
        return f"{head}:{self._value.fill(arguments, escape)}"

    def _time(self, head: str, text: str) -> str:
        """Write a time as calendars read it. Models write any ISO 8601 form."""
        try:
            time = datetime.fromisoformat(text.strip())
            if len(text.strip()) <= len("2030-01-31"):
                value_type = "" if "VALUE=" in head.upper() else ";VALUE=DATE"
                return f"{head}{value_type}:{time:%Y%m%d}"
            if bool(time.tzinfo) != ("TZID=" in head.upper()):
                utc = time.astimezone(UTC) if time.tzinfo else time
                return f"{head}:{utc:%Y%m%dT%H%M%S}{'Z' if time.tzinfo else ''}"
        except (ValueError, OverflowError):
            pass
        name = self._name
        if "TZID=" in head.upper():
            raise ToolError(
                Text(
                    "{name} must be a time such as 20300131T090000, not {text!r}.",
                    name=name,
                    text=text,
                )
            )
        raise ToolError(
            Text(
                "{name} must be a time such as 20300131T090000Z, with a zone, not {text!r}.",
                name=name,
                text=text,
            )
        )


def _escape_for(media_type: str) -> Callable[[str], str]:
    if media_type.endswith(("html", "xml")):
        return html.escape
    if media_type.endswith("json"):
        return lambda text: json.dumps(text, ensure_ascii=False)[1:-1]
    return str


def _escape_text(value: str) -> str:
    escaped = re.sub(r"[\\;,]", r"\\\g<0>", value)
    return _CONTROL.sub("", _LINE_BREAK.sub(r"\\n", escaped))


def _require_one_line(value: str) -> str:
    if _CONTROL.search(value):
        raise ToolError(
            Text("{value!r} must not hold a line break or a control character.", value=value)
        )
    return value


def _checked_parameter(value: str) -> str:
    if re.search('[";:,]', value):
        raise ToolError(
            Text(
                "{value!r} must not hold a quotation mark, comma, colon or semicolon.", value=value
            )
        )
    return _require_one_line(value)


def _fold_line(line: str) -> str:
    """Break a content line so that no part is over 75 bytes."""
    pieces, size = [], 0
    for character in line:
        size += (width := len(character.encode()))
        if size > MAX_LINE_BYTES:
            pieces.append("\r\n ")
            size = 1 + width
        pieces.append(character)
    return "".join(pieces) + "\r\n"
