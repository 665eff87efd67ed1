"""Telling when text of the person's has found its way into a tool or its tests."""

import unicodedata
from collections.abc import Iterator
from typing import Any

# Shorter text, such as a date or a column's name, could be anyone's.
TELLING_LENGTH = 12


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
    else:
        yield value


def telling_texts(value: Any) -> set[str]:
    """Each line of each string in a JSON value that is long enough to be somebody's."""
    lines = (line for leaf in leaves(value) if isinstance(leaf, str) for line in leaf.splitlines())
    return {text for text in map(plain, lines) if len(text) >= TELLING_LENGTH}


def plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()
