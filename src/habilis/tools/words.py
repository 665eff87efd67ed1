"""Turning English or Japanese text into the terms that search compares."""

import re
import unicodedata
from functools import cache, lru_cache
from pathlib import Path

# Related terms count for less than the word itself.
STEM_START, SYNONYM = "^", "@"
WEIGHTS = {STEM_START: 0.4, SYNONYM: 0.6}

_KANJI, _KATAKANA, _HIRAGANA = "々㐀-鿿", "ァ-ヺー", "ぁ-ゖ"
# Compiling these two takes milliseconds, so that is left to their first use.
_RUN = (
    rf"([{_KANJI}]+|[{_KATAKANA}]+)|([{_HIRAGANA}]+)|([^\W_\d{_KANJI}{_KATAKANA}{_HIRAGANA}]+|\d+)"
)
_ONE_KANJI = f"[{_KANJI}]"
_compiled = cache(re.compile)
_GRAMMAR = re.compile(
    "ください|について|として|どうか|でした|ました|ません|します|したい|ほしい|[こそあど][のれ]"
    "|です|ます|する|して|した|から|まで|ない|たい|って|いて|えて|ある|いる|[はがをにのとでもへか]"
)
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_STOP_WORDS = """a able about all also am an and any are as at be been being but by can could d did
do does each for from get give had has have he hello help her hey hi him his how i if in into is it
its just kindly know let like ll m may me might more my need no not now of on one only or our out
please re really s she should so some such t tell than thank thanks that the their them then there
these they this those to too up us use using ve very want was we were what when where which while
who why will with would you your"""
_STOP = frozenset(_STOP_WORDS.split())
_DATE = r"\d[-/.]\d\d?[-/.]\d|\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]* \d|月\d+日"
# A request holds values where a tool's description names their kinds.
_KINDS_OF_VALUE = {
    rf"(?i){_DATE}|\d(st|nd|rd|th)\b|day\b|tomorrow|\bwhen\b": "date",
    r"(?i)\d:\d\d|\d ?[ap]m\b|\d時": "time",
    r"[$€£¥]|\d円": "amount price",
    r"(?<!\d)(1[5-9]|20)\d\d(?!\d)": "year",
    r"\b(in|at|near) [A-Z]|(?i:\bwhere\b)": "city location",
    r"https?://": "url",
    r"\w@\w": "email",
    r"%": "rate percent",
    r"\d\.\d": "float",
}


def terms(text: str) -> list[str]:
    """Split text into stemmed words, or pairs of characters where a script has no spaces."""
    found: list[str] = []
    plain = _CAMEL_HUMP.sub(" ", unicodedata.normalize("NFKC", text)).casefold()
    for japanese, hiragana, word in _compiled(_RUN).findall(plain):
        if japanese:
            found += _pairs(japanese) or [japanese]
        elif hiragana:
            found += [pair for part in _GRAMMAR.split(hiragana) for pair in _pairs(part)]
        elif word not in _STOP:
            found.append(_stem(word))
    return found


def with_related_terms(words: list[str]) -> list[str]:
    """Add each word's synonym groups, and its first letters or its kanji."""
    found = words.copy()
    groups = _synonym_groups()
    for word in words:
        found += groups.get(word, ())
        if _compiled(_ONE_KANJI).match(word):
            found += [STEM_START + kanji for kanji in word]
        elif len(word) >= 4 and not word.isdigit():
            found.append(STEM_START + word[:4])
    return found


def kinds_of_value(request: str) -> list[str]:
    """Return terms for the kinds of value in a request, such as "date" for 2024-03-01."""
    plain = unicodedata.normalize("NFKC", request)
    return terms(" ".join(kind for cue, kind in _KINDS_OF_VALUE.items() if re.search(cue, plain)))


@lru_cache(2**14)
def _stem(word: str) -> str:
    """Stem an English word. A stemmer has state, so threads cannot share one."""
    import snowballstemmer

    stem: str = snowballstemmer.stemmer("english").stemWord(word)
    return stem


def _pairs(run: str) -> list[str]:
    return [run[at : at + 2] for at in range(len(run) - 1)]


@cache
def _synonym_groups() -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    lines = Path(__file__).with_name("synonyms.txt").read_text(encoding="utf-8").splitlines()
    for number, line in enumerate(lines[1:]):
        for word in set(terms(line)):
            groups.setdefault(word, []).append(f"{SYNONYM}{number}")
    return groups
