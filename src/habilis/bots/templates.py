"""Python format strings that can name an argument and do nothing else."""

import re
from collections.abc import Callable, Mapping
from string import Formatter
from typing import Any

from habilis.errors import ToolError

Arguments = Mapping[str, Any]
_NAME = re.compile(r"[\w-]+")
_SPEC = re.compile(r"(?!.*\d{4})[^{}]*", re.DOTALL)  # A width could ask for gigabytes.
_FORMATTER = Formatter()


class Template:
    """Raises ValueError for a field that reaches into its value, such as `{a.b}` or `{a[0]}`."""

    def __init__(self, text: str) -> None:
        try:
            self._parts = list(_FORMATTER.parse(text))
        except ValueError as error:
            raise ValueError(f"{error}; write a brace as {{{{ or }}}}") from None
        self.names = [name for _, name, _, _ in self._parts if name is not None]
        for _, name, spec, conversion in self._parts:
            plain = _NAME.fullmatch(name or "") and _SPEC.fullmatch(spec or "")
            if name is not None and not (plain and conversion in (None, "r", "s", "a")):
                field = name + f"!{conversion}" * bool(conversion) + f":{spec}" * bool(spec)
                raise ValueError(
                    f"{{{field}}} is not a plain argument name; write a brace as {{{{ or }}}}"
                )
        self.is_one_field = len(self.names) == 1 and text == f"{{{self.names[0]}}}"

    def fill(self, arguments: Arguments, escape: Callable[[str], str] = str) -> str:
        """An argument that was left out is empty. Values are never read as templates."""
        pieces = []
        for literal, name, spec, conversion in self._parts:
            pieces.append(literal)
            if name is not None:
                value = arguments.get(name)
                try:
                    shown = _FORMATTER.convert_field(value, conversion)
                    text = "" if value is None else format(shown, spec or "")
                except (ValueError, TypeError, OverflowError) as error:
                    raise ToolError(f"Invalid argument {name!r}: {error}") from None
                pieces.append(escape(text))
        return "".join(pieces)


class DataTemplate:
    """JSON whose strings are templates. One that is exactly `{name}` keeps its value's type."""

    def __init__(self, data: Any) -> None:
        self.names: list[str] = []
        self._data = _mapped(data, self._compile)

    def fill(self, arguments: Arguments) -> Any:
        def filled(leaf: Any) -> Any:
            if not isinstance(leaf, Template):
                return leaf
            return arguments.get(leaf.names[0]) if leaf.is_one_field else leaf.fill(arguments)

        return _mapped(self._data, filled)

    def _compile(self, leaf: Any) -> Any:
        if not isinstance(leaf, str):
            return leaf
        template = Template(leaf)
        self.names += template.names
        return template


def _mapped(data: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(data, dict):
        return {key: _mapped(value, change) for key, value in data.items()}
    return [_mapped(each, change) for each in data] if isinstance(data, list) else change(data)
