"""Reading the arguments that a model wrote, and checking them against a schema."""

import itertools
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NoReturn

import msgspec

from habilis.errors import ToolError
from habilis.literals import Arguments, as_written, decode_exact, has_literals, is_rounded
from habilis.text import Text
from habilis.values import nests_deeper

MAX_CHARACTERS = 16_000_000
MAX_DEPTH = 64
Schema = dict[str, Any]
STRING = {"type": "string"}
# Without the second keyword, servers that constrain decoding allow no keys at all.
OBJECT = {"type": "object", "additionalProperties": True}
_SCALARS = frozenset([str, int, float, bool, type(None)])


def parse(arguments: Any) -> dict[str, Any]:
    """Read arguments from JSON text or a value. Empty or null means none."""
    if isinstance(arguments, str):
        arguments = _decode(arguments)
        if isinstance(arguments, str):  # Some models encode the object twice.
            arguments = _decode(arguments)
    if arguments is None:
        return {}
    if not isinstance(arguments, dict):
        raise ToolError(Text("The arguments must be a JSON object of names and values."))
    if _SCALARS.issuperset(map(type, arguments.values())):  # The usual case, and much quicker.
        return arguments
    _check_depth(arguments)
    return with_decimals(arguments, {}) if has_literals(arguments) else arguments


def with_decimals(arguments: dict[str, Any], parameters: Schema) -> dict[str, Any]:
    """Turn each number's literal into text if its parameter is a Decimal, or else into a float.

    Objects keep their literals on the side, since they may be the arguments of a further call.
    """

    def convert(value: Any, schema: Schema) -> Any:
        if not has_literals(value):
            return value
        options = alternatives(schema, parameters)
        if isinstance(value, list):
            return [convert(item, child_schema(options, at)) for at, item in enumerate(value)]
        if isinstance(value, dict):
            plain = {key: convert(item, child_schema(options, key)) for key, item in value.items()}
            return Arguments(plain, value)
        literal = bytes(value).decode()
        # Pydantic, among others, describes a Decimal as no more than a number or a string.
        unmarked = {"number", "string"} <= _types(options) and is_rounded(literal)
        return literal if unmarked or _is_decimal(schema) else float(literal)

    converted: dict[str, Any] = convert(as_written(arguments), parameters)
    return converted


def with_numbers(plain: Any, given: Any, parameters: Schema) -> Any:
    """Turn the Decimals of `given`, which are text in `plain`, into numbers where no text fits."""

    def convert(value: Any, original: Any, schema: Schema) -> Any:
        options = alternatives(schema, parameters)
        if isinstance(original, dict):
            pairs = zip(value.items(), original.values(), strict=True)
            return {k: convert(item, was, child_schema(options, k)) for (k, item), was in pairs}
        if isinstance(original, list | tuple):
            return [
                convert(v, original[at], child_schema(options, at)) for at, v in enumerate(value)
            ]
        kinds = _types(options)
        if isinstance(original, Decimal) and not kinds & {"string", "any"}:
            if "integer" in kinds and math.isfinite(original) and original == int(original):
                return int(original)
            if "number" in kinds and math.isfinite(original):
                return float(original)
        return value

    return convert(plain, given, parameters)


def parameters(required: dict[str, Any], **optional: Any) -> dict[str, Any]:
    """Build the schema of a built-in tool's parameters."""
    return {"type": "object", "properties": required | optional, "required": list(required)}


def map_paths(arguments: Any, parameters: Schema, convert: Callable[[str], str]) -> Any:
    """The arguments with `convert` applied to each one that is typed as a Path, at any depth."""

    def walk(value: Any, schema: Schema) -> Any:
        options = alternatives(schema, parameters)
        if isinstance(value, str):
            return convert(value) if any(o.get("format") == "path" for o in options) else value
        if isinstance(value, list) and options:
            return [walk(each, child_schema(options, at)) for at, each in enumerate(value)]
        if isinstance(value, dict) and options:
            return {key: walk(each, child_schema(options, key)) for key, each in value.items()}
        return value

    return walk(arguments, parameters)


class ArgumentValidator:
    """Checks arguments against one tool's schema. Raises ToolError if the schema is invalid."""

    def __init__(self, schema: Schema) -> None:
        import jsonschema_rs

        self._schema = schema
        try:
            self._validator = jsonschema_rs.validator_for(schema, retriever=_never_fetch)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ToolError(
                Text("The tool's own schema is not valid: {error}", error=error)
            ) from error

    def check(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return valid arguments, coerced where that is unambiguous, or raise ToolError."""
        try:
            return self._coerced(arguments)
        except (ValueError, RecursionError) as error:  # Such as half a surrogate pair.
            raise ToolError(Text("Invalid arguments: {error}", error=error)) from error

    def _coerced(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if isinstance(arguments, Arguments):
            arguments = with_decimals(arguments, self._schema)
        if self._validator.is_valid(arguments):
            return arguments
        coerced = _coerce(as_written(arguments), self._schema, self._schema)
        _check_depth(coerced)
        coerced = with_decimals(coerced, self._schema)
        problems = [
            f"{'.'.join(map(str, error.instance_path)) or 'arguments'}: {error.message[:300]}"
            for error in itertools.islice(self._validator.iter_errors(coerced), 5)
        ]
        if problems:
            raise ToolError(Text("Invalid arguments. {problems}", problems="; ".join(problems)))
        return coerced


def alternatives(schema: Any, root: Schema) -> list[Schema]:
    """List the plain schemas that a value may fit, with unions and local references opened."""
    found = []
    waiting = [schema]
    seen = set()
    while waiting:
        # Each is opened once: a recursive union would otherwise double at every level.
        if not isinstance(option := waiting.pop(), dict) or id(option) in seen:
            continue
        seen.add(id(option))
        if isinstance(reference := option.get("$ref"), str):
            waiting.append(root.get("$defs", {}).get(reference.split("/")[-1]))
        elif union := option.get("anyOf") or option.get("oneOf"):
            waiting += reversed(union)
        else:
            found.append(option)
    return found


def child_schema(options: list[Schema], key: str | int) -> Schema:
    """Return the schema of a container's member, over all that the container may be."""
    found = []
    for option in options:
        if isinstance(key, str):
            found.append(option.get("properties", {}).get(key, option.get("additionalProperties")))
        else:
            fixed = option.get("prefixItems", [])
            found.append(fixed[key] if key < len(fixed) else option.get("items"))
    return {"anyOf": found}


def _coerce(value: Any, schema: Schema, root: Schema) -> Any:
    """Decode JSON in a string where only a structure fits, and drop nulls that mean "left out"."""
    if not (options := alternatives(schema, root)):
        return value
    if isinstance(value, str) and _wants_structure(options):
        try:
            value = decode_exact(value)
        except (ValueError, RecursionError):
            return value
        _check_depth(value)
    if isinstance(value, list):
        return [_coerce(item, child_schema(options, at), root) for at, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    return {
        key: _coerce(item, child_schema(options, key), root)
        for key, item in value.items()
        if item is not None or not _may_drop(key, options, root)
    }


def _may_drop(key: str, options: list[Schema], root: Schema) -> bool:
    optional = any(
        key in option.get("properties", ()) and key not in option.get("required", ())
        for option in options
    )
    kinds = _types(alternatives(child_schema(options, key), root))
    return optional and not kinds & {"null", "any"}


def _is_decimal(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    return schema.get("format") == "decimal" or any(map(_is_decimal, schema.get("anyOf", ())))


def _wants_structure(options: list[Schema]) -> bool:
    kinds = _types(options)
    return bool(kinds & {"object", "array"}) and not kinds & {"string", "any"}


def _types(options: list[Schema]) -> set[str]:
    kinds: set[str] = set()
    for option in options:
        kind = option.get("type", "any")
        if "enum" in option:
            kind = ["null" if choice is None else "string" for choice in option["enum"]]
        kinds.update([kind] if isinstance(kind, str) else kind)
    return kinds


def _decode(text: str) -> Any:
    if not text.strip():
        return None
    if len(text) > MAX_CHARACTERS:
        raise ToolError(
            Text(
                "The arguments are longer than {max_characters:,} characters.",
                max_characters=MAX_CHARACTERS,
            )
        )
    try:
        return decode_exact(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise ToolError(
            Text("The arguments are not valid JSON ({error}). Nothing ran.", error=error)
        ) from error


def _check_depth(value: Any) -> None:
    if nests_deeper(value, MAX_DEPTH):
        raise ToolError(Text("The arguments nest more than {max_depth} deep.", max_depth=MAX_DEPTH))


def _never_fetch(uri: str) -> NoReturn:
    raise ValueError(f"it refers to {uri}, and schemas are never fetched")
