"""Parse YAML as plain data, checking its size before it is built."""

import re
from typing import Any

import yaml

from habilis.text import Text

MAX_VALUES = 100_000
MAX_CHARACTERS = 4_000_000
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.CSafeLoader):
    """Reads `on`, `off`, dates and times such as 12:30 as text, as YAML 1.2 does."""


_Loader.yaml_implicit_resolvers = {
    first: [resolver for resolver in resolvers if resolver[0] in (f"{_TAG}null", f"{_TAG}merge")]
    for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
}
for _kind, _pattern, _first in (
    ("bool", "true|True|TRUE|false|False|FALSE", "tTfF"),
    ("int", "[-+]?(0|[1-9][0-9]*)", "-+0123456789"),
    ("float", r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", "-+.0123456789"),
):
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(f"(?:{_pattern})$"), list(_first))


def parse_yaml(text: str, max_depth: int) -> Any:
    """Parse YAML. Raises ValueError, or RecursionError for nesting past `max_depth`."""
    try:
        _check_size(text, max_depth)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(
            Text("line {line} is not valid YAML: {problem}", line=line, problem=error.problem)
        ) from None
    except (yaml.YAMLError, LookupError, AttributeError) as error:  # The latter from a wrong tag.
        raise ValueError(
            Text("it is not valid YAML: {problem}", problem=" ".join(str(error).split()))
        ) from None


def _check_size(text: str, max_depth: int) -> None:
    """Refuse YAML that is too deep or too large.

    Deep nesting can overflow the C stack, and a few aliases can stand for gigabytes.
    """
    values = characters = 0
    open_nodes: list[tuple[str | None, int, int]] = []
    sizes: dict[str | None, tuple[int, int]] = {}
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1, len(event.value)
            values, characters = values + 1, characters + len(event.value)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in sizes:
                raise ValueError(
                    Text(
                        "the alias *{anchor} is undefined or refers to itself", anchor=event.anchor
                    )
                )
            values += sizes[event.anchor][0]
            characters += sizes[event.anchor][1]
        elif isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, values, characters))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before = open_nodes.pop()
            sizes[anchor] = values - values_before, characters - characters_before
        if len(open_nodes) > max_depth:
            raise RecursionError
        if values > MAX_VALUES or characters > MAX_CHARACTERS:
            raise ValueError(
                Text(
                    "with its aliases written out it is over {max_values:,} values or "
                    "{max_characters:,} characters",
                    max_values=MAX_VALUES,
                    max_characters=MAX_CHARACTERS,
                )
            )
