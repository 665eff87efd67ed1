"""Convert between JSON and a typed Python function's arguments and results.

The host uses it for the user's own functions and the sandbox for generated ones, so it imports
nothing from Habilis.
"""

import inspect
import math
import re
import typing
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import Any

import msgspec
import msgspec.inspect as kinds

Schema = dict[str, Any]
_WITHOUT_SECONDS = re.compile(r"(\d{4}-\d\d-\d\d[T ])?(\d\d?):(\d\d)(Z|[+-]\d\d:\d\d)?")


def to_json(value: object, path_to_text: Callable[[PurePath], str] = str) -> Any:
    """Convert a value to dicts, lists and scalars.

    Raises TypeError or ValueError if anything would be lost.
    """

    def encode(unknown: object) -> object:
        return path_to_text(unknown) if isinstance(unknown, PurePath) else _encode_unknown(unknown)

    plain = msgspec.to_builtins(value, enc_hook=encode)
    return _require_lossless(plain)


def from_json(value: object, annotation: Any) -> Any:
    """Convert a JSON value to the annotated type.

    Raises `msgspec.ValidationError`, a ValueError, with the place of the mismatch.
    """
    convert = partial(msgspec.convert, strict=False, dec_hook=_decode_unknown, str_keys=True)
    try:
        return convert(value, annotation)
    except msgspec.ValidationError:
        return convert(_with_seconds(value, _plain_types(kinds.type_info(annotation))), annotation)


def schema_of(annotation: Any) -> Schema:
    """Build a JSON Schema with no titles, and no references but those of recursive types."""
    pydantic_definitions: Schema = {}

    def describe_unknown(kind: Any) -> Schema:
        if issubclass(kind, PurePath):
            return {"type": "string", "format": "path"}
        if kind is object:
            return {"description": "Any value"}
        if not hasattr(kind, "model_json_schema"):
            raise NotImplementedError
        schema: Schema = kind.model_json_schema()
        pydantic_definitions.update(schema.pop("$defs", {}))
        return schema

    schema = msgspec.json.schema(annotation, schema_hook=describe_unknown)
    definitions = pydantic_definitions | schema.pop("$defs", {})
    recursive: Schema = {}
    inlined: Schema = _inline(schema, definitions, (), recursive)
    _restore_details(inlined, _plain_types(kinds.type_info(annotation)))
    return inlined | {"$defs": recursive} if recursive else inlined


class Signature:
    """A function's parameters, as a schema and as a way to call it with JSON."""

    def __init__(self, function: Callable[..., Any], skip: Collection[str] = ()) -> None:
        hints = type_hints(function, skip)
        parameters = [
            parameter
            for parameter in inspect.signature(function).parameters.values()
            if parameter.name not in skip
            and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        if any(parameter.kind is parameter.POSITIONAL_ONLY for parameter in parameters):
            raise TypeError("positional-only parameters cannot be passed by name")
        self._types = {parameter.name: hints.get(parameter.name, Any) for parameter in parameters}
        self._defaults = {
            parameter.name: parameter.default
            for parameter in parameters
            if parameter.default is not parameter.empty
        }

    def schema(self) -> Schema:
        """Build the parameters' JSON Schema. Raises TypeError if one has no JSON form."""
        schema: Schema = {"type": "object", "properties": {}}
        for name, annotation in self._types.items():
            try:
                field = schema_of(annotation)
            except TypeError as error:
                raise TypeError(f"parameter {name!r} has no JSON form: {error}") from error
            if "$defs" in field:
                schema.setdefault("$defs", {}).update(field.pop("$defs"))
            if self._defaults.get(name) is not None:
                with suppress(TypeError, ValueError):  # Such as a sentinel, or infinity.
                    field["default"] = to_json(self._defaults[name])
            schema["properties"][name] = field
        if required := [name for name in self._types if name not in self._defaults]:
            schema["required"] = required
        return schema | {"additionalProperties": False}

    def bind(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Convert JSON arguments that fit the schema to keyword arguments. Raises ValueError."""
        bound = {}
        for name, value in arguments.items():
            try:
                bound[name] = from_json(value, self._types[name])
            except msgspec.ValidationError as error:
                raise ValueError(f"argument {name!r}: {error}") from error
        return bound


def type_hints(function: Callable[..., Any], skip: Collection[str] = ()) -> dict[str, Any]:
    """Resolve the annotations of a function, a method, a partial or a callable object."""
    target: Any = getattr(function, "func", function)
    if not inspect.isroutine(target):
        target = type(target).__call__
    if not skip:
        return typing.get_type_hints(target, include_extras=True)
    written = getattr(target, "__annotations__", {})
    kept = SimpleNamespace(__annotations__={k: v for k, v in written.items() if k not in skip})
    names = getattr(inspect.unwrap(target), "__globals__", {})
    return typing.get_type_hints(kept, names, include_extras=True)


def _encode_unknown(value: Any) -> object:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, date | timedelta):
        return _plain_time(value)
    if type(value).__module__.partition(".")[0] == "numpy" and hasattr(value, "tolist"):
        return _plain_numpy(value)
    raise TypeError(f"a value of type {type(value).__name__} has no JSON form")


def _plain_time(value: date | timedelta) -> object:
    """Convert a subclass of a date or a duration, such as pandas's Timestamp or Timedelta."""
    if value != value:  # NaT
        return None
    if isinstance(value, timedelta):
        plain = timedelta(value.days, value.seconds, value.microseconds)
        if plain != value:
            raise ValueError(f"the duration {value} is finer than a microsecond")
        return plain
    day = date(value.year, value.month, value.day)
    if not isinstance(value, datetime):
        return day
    if getattr(value, "nanosecond", 0):
        return value.isoformat()
    return datetime.combine(day, value.timetz())


def _plain_numpy(value: Any) -> object:
    """Convert an array or a scalar. `tolist` alone turns times in nanoseconds into integers."""
    kind, fields = value.dtype.kind, value.dtype.names
    if kind not in "mM" and not fields:
        return value.tolist()
    if value.ndim:
        return list(value)
    if fields:
        return [value[field] for field in fields]
    if not isinstance(plain := value.tolist(), int):
        return plain
    if kind == "M":
        rounded = value.astype("datetime64[us]")
        exact = rounded == value and isinstance(rounded.tolist(), datetime)
        return rounded.tolist() if exact else str(value)
    if value.dtype == "timedelta64[ns]" and plain % 1000 == 0:
        return timedelta(microseconds=plain // 1000)
    raise ValueError(f"the duration {value} is not a whole number of microseconds")


def _decode_unknown(kind: type, value: Any) -> object:
    if issubclass(kind, PurePath):
        return Path(value)
    if kind is object:
        return value
    if hasattr(kind, "model_validate"):
        return kind.model_validate(value)
    raise TypeError(f"{kind.__name__} cannot be read from JSON")


def _require_lossless(value: Any) -> Any:
    """Return the value with lists for tuples and text for keys, or raise if data is lost.

    JSON would silently turn NaN into null, and merge the keys 1 and "1".
    """
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} has no JSON form")
    if isinstance(value, list | tuple):
        return [_require_lossless(item) for item in value]
    if not isinstance(value, dict):
        return value
    converted = {_key(key): _require_lossless(item) for key, item in value.items()}
    if len(converted) < len(value):
        raise ValueError("two keys of a dict are the same in JSON")
    return converted


def _key(key: object) -> str:
    if isinstance(key, tuple):
        raise TypeError(f"the dict key {key!r} has no JSON form")
    return key if isinstance(key, str) else msgspec.json.encode(key).decode()


def _plain_types(*types: kinds.Type) -> list[kinds.Type]:
    """List the plain types that a value may have, with unions and annotations unwrapped."""
    found: list[kinds.Type] = []
    for kind in types:
        if isinstance(kind, kinds.UnionType):
            found += _plain_types(*kind.types)
        else:
            found += _plain_types(kind.type) if isinstance(kind, kinds.Metadata) else [kind]
    return found


def _member_types(options: list[kinds.Type], key: int | str) -> list[kinds.Type]:
    """List the types that a container's member may have."""
    found: list[kinds.Type] = []
    for kind in options:
        if isinstance(key, str):
            found += [f.type for f in getattr(kind, "fields", ()) if f.encode_name == key]
            found += [kind.value_type] if isinstance(kind, kinds.DictType) else []
        elif isinstance(kind, kinds.CollectionType):
            found.append(kind.item_type)
        elif isinstance(kind, kinds.TupleType):
            found += kind.item_types[key : key + 1]
    return _plain_types(*found)


def _with_seconds(value: Any, options: list[kinds.Type]) -> Any:
    """Complete the times that were written as people write them, such as 9:30."""
    if isinstance(value, list):
        return [_with_seconds(item, _member_types(options, at)) for at, item in enumerate(value)]
    if isinstance(value, dict):
        return {
            key: _with_seconds(item, _member_types(options, key)) for key, item in value.items()
        }
    is_time = any(isinstance(kind, kinds.DateTimeType | kinds.TimeType) for kind in options)
    if is_time and isinstance(value, str) and (short := _WITHOUT_SECONDS.fullmatch(value)):
        day, hour, minute, zone = short.groups("")
        return f"{day}{hour:0>2}:{minute}:00{zone}"
    return value


def _restore_details(schema: Schema, options: list[kinds.Type]) -> None:
    """Put back what msgspec leaves out: that a text is a time, and a TypedDict's key order."""
    for branch in schema.get("anyOf", ()):
        _restore_details(branch, options)
    for kind in options:
        if isinstance(kind, kinds.DateTimeType | kinds.TimeType) and schema.get("type") == "string":
            is_clock = isinstance(kind, kinds.TimeType)
            schema.setdefault("format", "partial-time" if is_clock else "local-date-time")
        elif isinstance(kind, kinds.TypedDictType) and (fields := schema.get("properties")):
            declared = getattr(kind.cls, "__annotations__", ())
            schema["properties"] = {key: fields[key] for key in declared if key in fields} | fields
    members = [*schema.get("properties", {}).items(), *enumerate(schema.get("prefixItems", ()))]
    for key, member in [
        *members,
        (0, schema.get("items")),
        ("", schema.get("additionalProperties")),
    ]:
        if isinstance(member, dict):
            _restore_details(member, _member_types(options, key))


def _inline(node: Any, definitions: Schema, within: tuple[str, ...], recursive: Schema) -> Any:
    """Inline references, which some servers do not follow, and drop titles, which cost tokens."""
    if isinstance(node, list):
        return [_inline(item, definitions, within, recursive) for item in node]
    if not isinstance(node, dict):
        return node
    if node.get("format") == "decimal":  # Models write amounts as numbers as often as strings.
        return {"anyOf": [{"type": "number"}, {"type": "string"}], "format": "decimal"}
    inlined = {
        key: value
        if key in ("default", "const") and "properties" not in within[-1:]
        else _inline(value, definitions, (*within, key), recursive)
        for key, value in node.items()
        if not (key == "title" and isinstance(value, str))
    }
    if not isinstance(reference := inlined.get("$ref"), str):
        return inlined
    name = reference.rpartition("/")[2]
    if reference in within:
        recursive.setdefault(name, {})
        return inlined
    del inlined["$ref"]
    target = _inline(definitions[name], definitions, (*within, reference), recursive)
    if name in recursive:
        recursive[name] = target
    return target | inlined
