"""Keeping figures true on their way from the request to a tool, and from its result back."""

import difflib
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from itertools import groupby, takewhile
from typing import Any

from habilis.arguments import parse
from habilis.constants import BUILT_INS, MAX_SHOWN, USE_TOOL
from habilis.entries import CallFinished, Checkpoint
from habilis.errors import ToolError
from habilis.gate.results import failed_call
from habilis.store import Journal
from habilis.transcript import Message, Reply, ToolResult
from habilis.values import as_text, clip, leaves, show_call

# The checks are for requests that people type. Longer texts would make them slow.
MAX_CHECKED = 6000
_SENT_BACK = "miscopied"

MAX_SLIPS, MAX_LINES = 5, 60
MIN_PASSAGE, SIMILAR, NEAR_DAYS = 3, 0.6, 2
AMOUNT = 1000  # Smaller numbers are often worked out, as 480 minutes is from 8 hours.
_FIGURE = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
_NUMBER = re.compile(rf"({_FIGURE})万({_FIGURE})?|({_FIGURE})")
_TOKEN = re.compile(r"\d+(?:[.:]\d+)*|[^\W\d]+|[^\s,、]")
_WORD = re.compile(r"-?\d+(?:[.:]\d+)*|[^\W\d]+")
_ISO_DATE = re.compile(r"(\d{4})-(\d\d)-(\d\d)(?:[T ].*)?")
_YEAR = re.compile(r"(?<![\d,.$])20\d\d(?!\d)")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"\b(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_DATES = [
    re.compile(spelling, re.IGNORECASE)
    for spelling in (
        r"\d{4}[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<month>\d\d?)月(?P<day>\d\d?)日",
        rf"{_MONTH} (?P<day>\d\d?)(?![\d:])",
        rf"(?<![\d:])(?P<day>\d\d?)(?:st|nd|rd|th)? {_MONTH}",
    )
]


def refuse_miscopies(
    calls: Sequence[tuple[str, str, str]], journal: Journal, small_model: bool
) -> list[CallFinished]:
    """Journal as failed the calls that miscopy the request. A run does this only once."""
    request = journal.asked.text
    if len(request) > MAX_CHECKED or not (small_model or re.search(r"\d[.．]\d", request)):
        return []
    if any((call.id, _SENT_BACK) in journal.noted for call in journal.calls):
        return []
    refused = []
    for call_id, name, given in calls:
        is_new = call_id not in journal.started and call_id not in journal.finished
        if not is_new or len(given) > MAX_CHECKED or (name in BUILT_INS and name != USE_TOOL):
            continue
        try:
            arguments = parse(given)
        except ToolError:
            continue
        if slips := miscopies(arguments, request, _read_by_model(journal), small_model):
            error = f"Not run. {' '.join(slips)} Call it again with the right values."
            refused.append(failed_call(call_id, name, arguments, error))
            journal.add(Checkpoint(call_id, _SENT_BACK, True), refused[-1])
    return refused


def as_answers(calls: Sequence[CallFinished]) -> list[str]:
    """The results of library tools as an answer, or nothing if another kind of tool ran."""
    return [] if any(call.version is None for call in calls) else [*map(_worded, calls)]


def left_out(reply: Reply, journal: Journal) -> str:
    """The latest results, if the reply misstates their figures, or a small model's omits them."""
    if reply.calls or not reply.usage.model_calls or not journal.calls:
        return ""
    results = [c for c in journal.calls if c.error is None and c.name not in BUILT_INS][-3:]
    text = "\n\n".join(map(_worded, results))
    if not text or len(text) + len(reply.text) > MAX_CHECKED:
        return ""
    stated, given = (
        numbers_in(reply.text),
        numbers_in("\n".join(as_text(c.result) for c in results)),
    )
    missing = [number for number in given if number not in stated]
    if not missing:
        return ""
    invented = set(stated) - set(numbers_in(_read_by_model(journal)))
    garbled = any(_is_garbling(number, right) for number in invented for right in missing)
    return text if garbled or (reply.small_model and (invented or missing == given)) else ""


def is_unaided(journal: Journal) -> bool:
    """Whether tools were offered, and the latest run has made none of them work."""
    return bool(journal.announced) and not any(
        (call.error is None or call.may_have_run) and call.name != "find_tools"
        for call in journal.calls
    )


def _worded(call: CallFinished) -> str:
    if isinstance(call.result, dict) and call.result:
        text = "\n".join(f"{key}: {_plainly(value)}" for key, value in call.result.items())
    elif isinstance(call.result, str | list) and call.result:
        text = _plainly(call.result)
    else:
        text = f"{clip(show_call(call.name, call.arguments), 300)}: {as_text(call.result)}"
    return clip(text, MAX_SHOWN)


def _plainly(value: Any) -> str:
    is_words = isinstance(value, list) and value and all(isinstance(item, str) for item in value)
    return ", ".join(value) if is_words else as_text(value)


def _read_by_model(journal: Journal) -> str:
    texts = [entry.text for entry in journal.entries if isinstance(entry, Message | ToolResult)]
    return "\n".join(texts)[-10 * MAX_CHECKED :]


def _is_garbling(stated: Decimal, right: Decimal) -> bool:
    """Whether a number looks like a slip for another, and is not that one rounded."""
    mine, theirs = digits_of(stated), digits_of(right)
    place = stated.normalize().as_tuple().exponent
    if mine == theirs and len(mine) > 2:  # The decimal point has moved.
        return True
    if min(len(mine), len(theirs)) < 4 or abs(stated - right) * 2 <= Decimal(10) ** int(place):
        return False
    return difflib.SequenceMatcher(None, mine, theirs).ratio() >= 0.75


def miscopies(arguments: Any, request: str, seen: str, small_model: bool) -> list[str]:
    """A sentence on each value that nearly matches the request and is nowhere in `seen`.

    Any model is checked for a lost decimal point. Amounts, dates and passages are checked only
    for a small one, since a capable model changes those on purpose.
    """
    values = list(leaves(arguments))
    slips = [*_lost_points(values, request, seen)]
    if small_model:
        slips = slips or [*_other_amounts(values, request, seen)]
        texts = [value for value in values if isinstance(value, str)]
        slips += [
            *(_wrong_dates(texts, request, seen) or _missing_dates(texts, request)),
            *_changed_passages(texts, request),
        ]
    return list(dict.fromkeys(slips))[:MAX_SLIPS]


def numbers_in(text: str) -> list[Decimal]:
    """The numbers in a text, without their signs. 3,500万 counts as one."""
    return [
        _decimal(myriads) * 10_000 + _decimal(rest) if myriads else _decimal(plain)
        for myriads, rest, plain in _NUMBER.findall(unicodedata.normalize("NFKC", text))
    ]


def digits_of(number: Decimal) -> str:
    return f"{number:f}".replace(".", "")


def _decimal(text: str) -> Decimal:
    return Decimal(text.replace(",", "") or 0)


def _lost_points(values: list[Any], request: str, seen: str) -> Iterator[str]:
    meant = {
        Decimal(digits): number
        for number in numbers_in(request)
        if number != number.to_integral_value()
        for digits in (digits_of(number), digits_of(number).rstrip("0"))
    }
    known = set(numbers_in(seen))
    for number in numbers_in(" ".join(map(as_text, values))):
        if number in meant and number not in known:
            yield f"You wrote {number}, but the request says {meant[number]}."


def _other_amounts(values: list[Any], request: str, seen: str) -> Iterator[str]:
    """An amount that is nowhere in the conversation, where one of the request's goes unused."""
    given, known = set(numbers_in(" ".join(map(as_text, values)))), set(numbers_in(seen))
    unused = [number for number in numbers_in(request) if number >= AMOUNT and number not in given]
    for value in values if unused else ():
        if type(value) in (int, float) and value >= AMOUNT and Decimal(str(value)) not in known:
            yield f"You wrote {value}, but the request has {', '.join(map(str, unused[:5]))}."


def _wrong_dates(texts: list[str], request: str, seen: str) -> list[str]:
    known, asked, slips = _days_in(seen), _days_in(request), []
    for match in filter(None, map(_ISO_DATE.fullmatch, texts)):
        with suppress(ValueError):
            written = date(*map(int, match.groups()))
            if (written.month, written.day) not in known:
                for month, day in sorted(asked):
                    meant = written.replace(month=month, day=day)
                    if abs((meant - written).days) <= NEAR_DAYS:
                        slips.append(f"You wrote {written}, but the request says {meant}.")
    return slips


def _missing_dates(texts: list[str], request: str) -> list[str]:
    """A call that takes some of the request's dates most likely needs them all."""
    if not any(map(_ISO_DATE.fullmatch, texts)):
        return []
    asked, years = _days_in(request), set(_YEAR.findall(request))
    year = f"{years.pop()}-" if len(years) == 1 else "YYYY-"
    named = ", ".join(f"{year}{month:02}-{day:02}" for month, day in sorted(asked))
    is_whole = asked <= _days_in(" ".join(texts))
    return [] if is_whole else [f"You left out a date. Use all of these: {named}."]


def _days_in(text: str) -> set[tuple[int, int]]:
    text = unicodedata.normalize("NFKC", text)
    found = [(m["month"].lower(), int(m["day"])) for each in _DATES for m in each.finditer(text)]
    return {
        (int(month) if month.isdigit() else _MONTHS.index(month) + 1, day) for month, day in found
    }


def _changed_passages(texts: list[str], request: str) -> Iterator[str]:
    passages = {passage: _TOKEN.findall(passage) for passage in _passages(request)}
    whole = {*passages, *map(str.strip, request.splitlines())}
    for text in texts:
        tokens = _TOKEN.findall(text)
        if len(tokens) < MIN_PASSAGE or text.strip() in whole or _ISO_DATE.fullmatch(text):
            continue
        matcher = difflib.SequenceMatcher(None, b=tokens, autojunk=False)
        best, likeness = "", SIMILAR
        for passage, candidate in passages.items():
            matcher.set_seq1(candidate)
            if matcher.quick_ratio() > likeness and (ratio := matcher.ratio()) > likeness:
                best, likeness = passage, ratio
        same_lines = best.count("\n") == text.strip().count("\n")
        # Other punctuation around the same words and numbers does no harm.
        same_content = (_WORD.findall(best) or passages.get(best)) == (
            _WORD.findall(text) or tokens
        )
        if best and not (same_content and same_lines):
            yield f"The request's own text is {as_text([best])[1:-1]}."


def _passages(request: str) -> Iterator[str]:
    """What a person may give as one value: a line without its label, or a block of lines.

    A block never ends among lines of one shape, such as the rows of a list.
    """
    lines = request.splitlines()[:MAX_LINES]
    yield from (re.split(": |：", line)[-1].strip() for line in lines)
    runs = [list(run) for _, run in groupby(lines, lambda line: re.sub(r"-?\w+", "a", line))]
    for first in range(len(runs)):
        block: list[str] = []
        for run in takewhile(lambda run: run[0].strip(), runs[first:]):
            block += run
            if block[1:]:
                yield "\n".join(block).strip()
