"""A template file filled in as a `data:` URL, with each argument escaped for its format."""

import html
import json
import os
import re
from collections.abc import Callable
from datetime import UTC, datetime
from urllib.parse import quote

from habilis.bots.templates import Arguments, Template
from habilis.errors import ToolError

MAX_LINE_BYTES = 75
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)
_LINE_FORMATS = ("text/calendar", "text/vcard", "text/x-vcard", "text/x-vcalendar")
# A content line: its name and parameters, up to the first colon outside quotes and fields.
_CONTENT_LINE = re.compile(r'((?:[^:"{]|"[^"]*"|\{[^}]*\})*+):(.*)')
_TIMES = {"DTSTART", "DTEND", "DTSTAMP", "DUE", "CREATED", "LAST-MODIFIED", "RECURRENCE-ID"}
_NOT_TEXT = {"URL", "ATTENDEE", "ORGANIZER", "ATTACH", "RRULE", "GEO", "EXDATE", "RDATE"}
_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]")
_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")


class Document:
    def __init__(self, text: str, mime_type: str) -> None:
        self._type = mime_type.partition(";")[0].strip().lower()
        if not _MEDIA_TYPE.fullmatch(self._type):
            raise ValueError(f"the mime_type {mime_type!r} should look like text/calendar")
        self._whole = Template(text)
        self.names = [name for name in self._whole.names if name not in ("uid", "now")]
        unfolded = re.sub(r"\n[ \t]", "", text).split("\n") if self._type in _LINE_FORMATS else []
        self._lines = [_ContentLine(line) for line in unfolded if line.strip()]

    def url(self, arguments: Arguments) -> str:
        """iCalendar wants each event to have an id and a time stamp, so those are supplied."""
        now = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
        arguments = {"uid": os.urandom(8).hex(), "now": now, **arguments}
        if self._lines:
            text = "".join(_folded(line.fill(arguments)) for line in self._lines)
        else:
            text = self._whole.fill(arguments, _escape_for(self._type))
        return f"data:{self._type};charset=utf-8,{quote(text, safe='')}"


class _ContentLine:
    """One property of an iCalendar or vCard file (RFC 5545, section 3.1)."""

    def __init__(self, line: str) -> None:
        match = _CONTENT_LINE.fullmatch(line)
        self._name = re.split("[;:]", line)[0].upper()
        if not match or "{" in self._name:
            raise ValueError(f"the template's line {line!r} must start with a name and a colon")
        self._head, self._value = Template(match[1]), Template(match[2])

    def fill(self, arguments: Arguments) -> str:
        head = self._head.fill(arguments, _parameter)
        if self._name in _TIMES and self._value.is_one_field:
            return self._time(head, self._value.fill(arguments))
        escape = _one_line if self._name in _NOT_TEXT else _text
        return f"{head}:{self._value.fill(arguments, escape)}"

    def _time(self, head: str, text: str) -> str:
        """Models write times in any ISO 8601 form, and calendars read only one."""
        try:
            time = datetime.fromisoformat(text.strip())
            if len(text.strip()) <= len("2030-01-31"):
                return f"{head}{';VALUE=DATE' * ('VALUE=' not in head.upper())}:{time:%Y%m%d}"
            if bool(time.tzinfo) != ("TZID=" in head.upper()):
                utc = time.astimezone(UTC) if time.tzinfo else time
                return f"{head}:{utc:%Y%m%dT%H%M%S}{'Z' * bool(time.tzinfo)}"
        except (ValueError, OverflowError):
            pass
        wanted = "20300131T090000" if "TZID=" in head.upper() else "20300131T090000Z, with a zone"
        raise ToolError(f"{self._name} must be a time such as {wanted}, not {text!r}.")


def _escape_for(media_type: str) -> Callable[[str], str]:
    if media_type.endswith(("html", "xml")):
        return html.escape
    if media_type.endswith("json"):
        return lambda text: json.dumps(text, ensure_ascii=False)[1:-1]
    return str


def _text(value: str) -> str:
    escaped = re.sub(r"[\\;,]", r"\\\g<0>", value)
    return _CONTROL.sub("", _LINE_BREAK.sub(r"\\n", escaped))


def _one_line(value: str) -> str:
    if _CONTROL.search(value):
        raise ToolError(f"{value!r} must not hold a line break or a control character.")
    return value


def _parameter(value: str) -> str:
    if re.search('[";:,]', value):
        raise ToolError(f"{value!r} must not hold a quotation mark, comma, colon or semicolon.")
    return _one_line(value)


def _folded(line: str) -> str:
    pieces, size = [], 0
    for character in line:
        size += (width := len(character.encode()))
        if size > MAX_LINE_BYTES:
            pieces.append("\r\n ")
            size = 1 + width
        pieces.append(character)
    return "".join(pieces) + "\r\n"
