"""Small contracts for a weak model to build, each with a reference and inputs to compare on.

A reference returns None where the contract says that the input is invalid.
"""

import calendar
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from itertools import groupby, product
from typing import Any, NamedTuple


class Contract(NamedTuple):
    name: str
    signature: str
    requirement: str
    reference: Callable[..., Any]
    inputs: Sequence[dict[str, Any]]


def grid(**values: Any) -> list[dict[str, Any]]:
    return [dict(zip(values, row, strict=True)) for row in product(*values.values())]


def sequences(members: Sequence[Any], longest: int) -> list[list[Any]]:
    return [list(row) for length in range(longest + 1) for row in product(members, repeat=length)]


def texts(alphabet: str, longest: int) -> list[str]:
    return list(map("".join, sequences(alphabet, longest)))


def _ordinal(n: int) -> str:
    suffixes = {} if n % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}
    return f"{n}{suffixes.get(n % 10, 'th')}"


TUNING = [
    Contract(
        "shipping_fee",
        "(grams: int) -> int",
        "The fee in yen: 300 up to 500 grams, 500 up to 2000 grams, and 900 above that. "
        "A weight below 1 is invalid.",
        lambda grams: None if grams < 1 else 300 if grams <= 500 else 500 if grams <= 2000 else 900,
        grid(grams=range(-3, 2100)),
    ),
    Contract(
        "count_vowels",
        "(text: str) -> int",
        "How many of the characters are a, e, i, o or u, in either case.",
        lambda text: sum(letter in "aeiou" for letter in text.lower()),
        grid(text=[*texts("aEy 1", 4), "AEIOUaeiou"]),
    ),
    Contract(
        "days_in_month",
        "(year: int, month: int) -> int",
        "The number of days in a Gregorian month. A month outside 1 to 12 is invalid.",
        lambda year, month: calendar.monthrange(year, month)[1] if 1 <= month <= 12 else None,
        grid(year=range(1896, 2105, 2), month=range(14)),
    ),
]
HELD_OUT = [
    Contract(
        "digit_sum",
        "(n: int) -> int",
        "The sum of the decimal digits of n, ignoring its sign.",
        lambda n: sum(map(int, str(abs(n)))),
        grid(n=range(-500, 1500)),
    ),
    Contract(
        "pages_needed",
        "(items: int, per_page: int) -> int",
        "How many pages hold all the items. No items need no pages. "
        "Negative items, or per_page below 1, is invalid.",
        lambda items, per_page: None if items < 0 or per_page < 1 else -(-items // per_page),
        grid(items=range(-2, 105), per_page=range(-1, 13)),
    ),
    Contract(
        "letter_grade",
        "(score: int) -> str",
        '"A" from 90, "B" from 80, "C" from 70, otherwise "F". '
        "A score outside 0 to 100 is invalid.",
        lambda score: "FFFFFFFCBAA"[score // 10] if 0 <= score <= 100 else None,
        grid(score=range(-20, 121)),
    ),
    Contract(
        "format_minutes",
        "(minutes: int) -> str",
        'Minutes as hours and minutes, such as "1:05" for 65. Negative minutes are invalid.',
        lambda minutes: None if minutes < 0 else f"{minutes // 60}:{minutes % 60:02}",
        grid(minutes=range(-5, 1600)),
    ),
    Contract(
        "ordinal",
        "(n: int) -> str",
        'The English ordinal in digits, such as "1st" or "22nd". n below 1 is invalid.',
        lambda n: None if n < 1 else _ordinal(n),
        grid(n=range(-2, 1200)),
    ),
    Contract(
        "initials",
        "(name: str) -> str",
        "The first letter of each word, in upper case, with nothing between them. "
        "Words are separated by spaces. A name with no words is invalid.",
        lambda name: "".join(word[0] for word in name.split()).upper() or None,
        grid(name=texts("aB ", 6)),
    ),
    Contract(
        "second_largest",
        "(numbers: list[int]) -> int",
        "The second largest distinct value. Fewer than two distinct values is invalid.",
        lambda numbers: sorted(set(numbers))[-2] if len(set(numbers)) > 1 else None,
        grid(numbers=sequences([-2, -1, 0, 3, 7], 4)),
    ),
    Contract(
        "price_with_tax",
        "(yen: int) -> int",
        "The price plus 8% tax, rounded down to a whole yen. A negative price is invalid.",
        lambda yen: None if yen < 0 else yen * 108 // 100,
        grid(yen=range(-3, 2000)),
    ),
    Contract(
        "fiscal_year",
        "(day: date) -> int",
        "The fiscal year of a day. Fiscal year N runs from 1 April of N to 31 March of N + 1.",
        lambda day: int(day[:4]) - (day[5:] < "04-01"),
        grid(day=[str(date(2023, 1, 1) + timedelta(days)) for days in range(900)]),
    ),
    Contract(
        "longest_run",
        "(text: str) -> int",
        "The length of the longest run of one character repeated in a row; 0 for empty text.",
        lambda text: max((len(list(run)) for _, run in groupby(text)), default=0),
        grid(text=texts("abA", 6)),
    ),
]
SETS = {"tuning": TUNING, "held-out": HELD_OUT}
