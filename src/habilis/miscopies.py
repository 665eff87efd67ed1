"""Find figures and passages that a model should have copied, and nearly did."""

import difflib
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from decimal import Decimal
from itertools import groupby, takewhile
from typing import Any

from habilis.constants import MAX_CHECKED
from habilis.values import as_text, leaves

MAX_SLIPS, MAX_LINES = 5, 60
MIN_PASSAGE, SIMILAR, NEAR_DAYS = 3, 0.6, 2
LAST_DAY = 31
MAX_TRANSLATED = 3  # A few words, such as a place's name, may be the request's in English.
AMOUNT = 1000  # Smaller numbers are often worked out, as 480 minutes is from 8 hours.
_FIGURE = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
_NUMBER = re.compile(rf"({_FIGURE})万({_FIGURE})?|({_FIGURE})")
_NUMBER_WORD = re.compile(
    r"[一二三四五六七八九十百千万億半](?![言般緒部番応])|\b(zero|one|two|three|four|five|six|seven|eight|nine|ten"
    r"|eleven|twelve|\w+teen|(twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million"
    r"|half|dozen|an? (hour|day|week))\b",
    re.IGNORECASE,
)
_PERCENT = re.compile(rf"({_FIGURE}) ?(?:%|percent|パーセント)")
_PERCENT_NAME = re.compile(r"(?:^|_)(?:percent|percentage|pct)(?:_|$)")
_CLOCK = re.compile(r"\d\d:\d\d")
_TOKEN = re.compile(r"\d+(?:[.:]\d+)*|[^\W\d]+|[^\s,、]")
_WORD = re.compile(r"-?\d+(?:[.:]\d+)*|[^\W\d]+")
_ISO_DATE = re.compile(r"(\d{4})-(\d\d)-(\d\d)(?:[T ].*)?")
_YEAR = re.compile(r"(?<![\d,.$])20\d\d(?!\d)")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"\b(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_WEEKDAYS = {
    "mon": "月曜|月・?[火水木金]|[土日]・月|土日月",
    "tue": "火",
    "wed": "水",
    "thu": "木",
    "fri": "金",
    "sat": "土|weekend|週末",
    "sun": "日曜|[月火水木金土]・?日|weekend|週末",
}
_SPAN_OF_DAYS = re.compile(
    r"(?i)every ?day(?! but)|daily|days a week|24/7|無休|毎日"
    r"|\b(mon|tue|wed|thu|fri|sat|sun)\w* ?(to|through|-|–)"
    r"|(曜日?|[火水木金土]|(?<!\d)月)(から|[〜~-])"
)
_DATES = [
    re.compile(spelling, re.IGNORECASE)
    for spelling in (
        r"\d{4}[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<month>\d\d?)月(?P<day>\d\d?)日",
        rf"{_MONTH} (?P<day>\d\d?)(?![\d:])",
        rf"(?<![\d:])(?P<day>\d\d?)(?:st|nd|rd|th)? {_MONTH}",
    )
]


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


def near_misses(
    arguments: dict[str, Any], defaults: dict[str, Any], request: str, seen: str
) -> dict[str, Any]:
    """Return the value that was probably meant, for each argument that only just misses it."""
    request = unicodedata.normalize("NFKC", request)
    unused = set(numbers_in(request)) - set(numbers_in(" ".join(map(as_text, leaves(arguments)))))
    meant: dict[str, Any] = {}
    for name, value in arguments.items():
        if isinstance(value, str) and (day := _meant_day(value, request, seen)):
            meant[name] = f"{day}{value[len(str(day)) :]}"
        elif isinstance(value, list):
            meant[name] = _meant_weekdays(value, defaults.get(name), request)
        elif type(value) in (int, float):
            written = Decimal(str(abs(value)))
            near = [number for number in unused if _is_slip(written, number)]
            if len(near) == 1 and written not in numbers_in(seen):
                meant[name] = _as_json(-near[0] if value < 0 else near[0])
            elif _PERCENT_NAME.search(name) and isinstance(value, float) and value > 0:
                meant[name] = _meant_percent(written, defaults.get(name), request)
    return {name: value for name, value in meant.items() if value not in (None, arguments[name])}


def has_no_source(required: list[Any], seen: str) -> bool:
    """Whether `seen` has no figure, and the arguments hold numbers, times or only other words."""
    if re.search(r"\d", seen) or _NUMBER_WORD.search(seen):
        return False
    has_number = any(type(value) in (int, float) for value in leaves(required))
    words = _WORD.findall(" ".join(map(as_text, leaves(required))).casefold())
    is_unrelated = len(words) > MAX_TRANSLATED and not any(w in seen.casefold() for w in words)
    return has_number or is_unrelated or len(_CLOCK.findall(as_text(required))) > 1


def lacks_an_amount(required: list[Any], arguments: dict[str, Any], seen: str) -> bool:
    """Whether a required number is not in `seen`, and no figure is left to work it out from.

    A day, a month or a year may come from a name or from today's date, so those pass.
    """
    if len(seen) > MAX_CHECKED or _NUMBER_WORD.search(seen):
        return False
    known = set(numbers_in(seen))
    for spelling in _DATES:
        seen = spelling.sub("", seen)
    if set(numbers_in(_YEAR.sub("", seen))) - set(numbers_in(as_text(arguments))):
        return False
    amounts = [abs(value) for value in required if type(value) in (int, float)]
    return any(
        amount > LAST_DAY and not _YEAR.fullmatch(str(amount)) and Decimal(str(amount)) not in known
        for amount in amounts
    )


def is_garbling(stated: Decimal, right: Decimal) -> bool:
    """Whether a number looks like a slip for another, and is not that one rounded."""
    mine, theirs = _digits_of(stated), _digits_of(right)
    place = stated.normalize().as_tuple().exponent
    if mine == theirs and len(mine) > 2:  # The decimal point has moved.
        return True
    if min(len(mine), len(theirs)) < 4 or abs(stated - right) * 2 <= Decimal(10) ** int(place):
        return False
    return difflib.SequenceMatcher(None, mine, theirs).ratio() >= 0.75


def numbers_in(text: str) -> list[Decimal]:
    """The numbers in a text, without their signs. 3,500万 counts as one."""
    return [
        _decimal(myriads) * 10_000 + _decimal(rest) if myriads else _decimal(plain)
        for myriads, rest, plain in _NUMBER.findall(unicodedata.normalize("NFKC", text))
    ]


def _digits_of(number: Decimal) -> str:
    return f"{number:f}".replace(".", "")


def _decimal(text: str) -> Decimal:
    return Decimal(text.replace(",", "") or 0)


def _meant_percent(written: Decimal, default: Any, request: str) -> int | float | None:
    """Return 25 for 0.25 or 1.25, if 25 is the default or a percent in the request."""
    stated = numbers_in(" ".join(_PERCENT.findall(request)))
    known = [*numbers_in(str(default)), *stated]
    near = [number for number in known if number in (written * 100, written * 100 - 100)]
    return _as_json(near[0]) if near and written not in stated else None


def _meant_weekdays(written: list[Any], default: Any, request: str) -> list[str] | None:
    """Return a list of weekdays without those that are neither in the default nor requested."""
    keys = [str(day)[:3].lower() for day in written]
    if not default or not set(keys) <= _WEEKDAYS.keys() or _SPAN_OF_DAYS.search(request):
        return None
    return [
        day
        for day, key in zip(written, keys, strict=True)
        if day in default or re.search(rf"(?i)\b{key}|{_WEEKDAYS[key]}", request)
    ]


def _as_json(number: Decimal) -> int | float:
    return int(number) if number == number.to_integral_value() else float(number)


def _is_slip(written: Decimal, stated: Decimal) -> bool:
    """Whether a number is another with its decimal point or one of its digits left out."""
    text = f"{stated:f}"
    shortened = {text[:at] + text[at + 1 :] for at in range(len(text))}
    return len(text) > 2 and written in {Decimal(digits) for digits in shortened}


def _lost_points(values: list[Any], request: str, seen: str) -> Iterator[str]:
    meant = {
        Decimal(digits): number
        for number in numbers_in(request)
        if number != number.to_integral_value()
        for digits in (_digits_of(number), _digits_of(number).rstrip("0"))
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
    meant = {text[:10]: _meant_day(text, request, seen) for text in texts}
    return [f"You wrote {text}, but the request says {day}." for text, day in meant.items() if day]


def _meant_day(text: str, request: str, seen: str) -> date | None:
    """Return the request's date that an ISO date misses by a day or two, if it is not in `seen`."""
    if match := _ISO_DATE.fullmatch(text):
        with suppress(ValueError):
            written = date(*map(int, match.groups()))
            if (written.month, written.day) not in _days_in(seen):
                days = [written.replace(month=month, day=day) for month, day in _days_in(request)]
                nearest = min(sorted(days), key=lambda day: abs(day - written))
                return nearest if abs((nearest - written).days) <= NEAR_DAYS else None
    return None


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
