"""Finding an expected number, date or time in free prose, in Japanese or English."""

import re
import unicodedata
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)(?![a-z])\.?"
)
_DAY = r"(?P<day>[0-2]?\d|3[01])(?:st|nd|rd|th)?(?!\d|:\d)"
_YEAR = r"(?:,? (?P<year>\d{4})(?!\d))?"
_DATES = [
    re.compile(rf"(?<!\d){spelling}")
    for spelling in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?!\d)",
        r"(?:(?:令和 ?(?P<reiwa>\d+)|(?P<year>\d{4})) ?年 ?(?:\([^)]*\) ?)?)?"
        r"(?P<month>\d\d?) ?月 ?(?P<day>\d\d?) ?日",
        rf"(?<![:.]){_DAY}(?: of)? {_MONTH}(?! \d\d?(?![\d:])){_YEAR}",
        rf"(?<![a-z]){_MONTH} (?:the )?{_DAY}{_YEAR}",
        r"(?P<month>\d\d?)/(?P<day>\d\d?)(?:/(?P<year>\d{4}))?(?![\d/])",
    )
]
_TIME = re.compile(r"(?<![\d:])(\d\d?):(\d\d)(?::\d\d)?(?!\d) ?(?:([ap])\.?m(?![a-z]))?")
_FIGURE = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
_NUMBER = re.compile(
    rf"(?<![\da-z_])(?<!\d[.,])(?P<minus>[-−△▲][$¥]?)?"
    rf"(?>(?P<myriads>{_FIGURE})万(?P<rest>{_FIGURE})?|(?P<plain>{_FIGURE}))(?![.,]\d)"
)


@dataclass(frozen=True)
class Magnitude:
    """An amount that is right with either sign, as money going out is."""

    value: int

    def __str__(self) -> str:
        return str(self.value)


Fact = int | Decimal | Magnitude | date | time


def states(text: str, fact: Fact) -> bool:
    """Whether `text` has `fact` as a whole value. A date may leave out its year."""
    text = re.sub(r"[*`]", "", unicodedata.normalize("NFKC", text).lower())
    days, text = _take_dates(text)
    if isinstance(fact, date):
        return bool({(fact.year, fact.month, fact.day), (None, fact.month, fact.day)} & days)
    if isinstance(fact, time):
        return (fact.hour, fact.minute) in map(_clock, _TIME.finditer(text))
    numbers = map(_number, _NUMBER.finditer(_TIME.sub(" ", text)))
    return fact.value in map(abs, numbers) if isinstance(fact, Magnitude) else fact in numbers


def _take_dates(text: str) -> tuple[set[tuple[int | None, int, int]], str]:
    """The dates, and the text without them, so that their digits are not read as numbers."""
    days = set()
    for spelling in _DATES:
        days |= {_day(match.groupdict()) for match in spelling.finditer(text)}
        text = spelling.sub(" ", text)
    return days, text


def _day(parts: dict[str, str]) -> tuple[int | None, int, int]:
    year = 2018 + int(parts["reiwa"]) if parts.get("reiwa") else int(parts["year"] or 0)
    name = parts["month"]
    month = int(name) if name.isdigit() else _MONTHS.index(name[:3]) + 1
    return year or None, month, int(parts["day"])


def _clock(match: re.Match[str]) -> tuple[int, int]:
    hour, minute, half = int(match[1]), int(match[2]), match[3]
    return (hour % 12 + 12 * (half == "p") if half else hour), minute


def _number(match: re.Match[str]) -> Decimal:
    myriads, rest, plain = (
        Decimal((match[part] or "0").replace(",", "")) for part in ("myriads", "rest", "plain")
    )
    return (myriads * 10_000 + rest + plain) * (-1 if match["minus"] else 1)
