"""Helpers for text and JSON values that every package may use."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)


def as_text(value: Any) -> str:
    """Return a text as it is, and all else as JSON, so that 0, false, [] and null stay distinct."""
    return value if isinstance(value, str) and value else msgspec.json.encode(value).decode()


def clip(text: str, limit: int) -> str:
    """Return the start and the end of a text, in about `limit` characters."""
    if len(text) <= limit:
        return text
    head, tail = limit * 3 // 4, limit // 4
    return (
        f"{text[:head]}[… {len(text) - head - tail:,} characters cut …]{text[len(text) - tail :]}"
    )


def json_in(reply: str, decode: Callable[[str], Any] = msgspec.json.decode) -> Any:
    """Decode a reply that was to be only JSON, fenced or not. Raises ValueError."""
    fenced = None if reply.lstrip().startswith(("{", "[", '"')) else _FENCED.search(reply)
    try:
        return decode(fenced[1] if fenced else reply)
    except RecursionError:
        raise ValueError("the JSON nests too deep") from None


def is_same_json(one: Any, other: Any) -> bool:
    """Compare two values as JSON, where 1 is not true and the order of keys does not count."""
    return msgspec.json.encode(one, order="sorted") == msgspec.json.encode(other, order="sorted")


def leaves(value: Any) -> Iterator[Any]:
    """Yield the scalars in a JSON value."""
    if isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            yield from leaves(member)
    else:
        yield value


def map_json(value: Any, convert: Callable[[Any], Any], *, keys: bool = True) -> Any:
    """Apply `convert` to every scalar of a JSON value, and unless `keys` is false, every key."""
    if isinstance(value, list | tuple):
        return [map_json(item, convert, keys=keys) for item in value]
    if isinstance(value, dict):
        return {
            convert(key) if keys else key: map_json(item, convert, keys=keys)
            for key, item in value.items()
        }
    return convert(value)


def nests_deeper(value: Any, limit: int) -> bool:
    """Tell whether a JSON value has more than `limit` levels of lists and objects."""
    if not isinstance(value, dict | list):
        return False
    if limit == 0:
        return True
    for member in value.values() if isinstance(value, dict) else value:
        if isinstance(member, dict | list) and nests_deeper(member, limit - 1):
            return True
    return False


def digest(*parts: Any) -> str:
    """Return the SHA-256 of JSON values, whatever the order of their keys."""
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()


def show_call(name: str, arguments: Any) -> str:
    """Write a call as Python would, such as `add(a=1, b=2)`."""
    if not isinstance(arguments, dict):
        return f"{name}({arguments})"
    pairs = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    return f"{name}({', '.join(pairs)})"
