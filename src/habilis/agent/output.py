"""An answer as a value of the type that the caller asked for."""

from typing import Any

import msgspec

from habilis.conversion import from_json, schema_of
from habilis.errors import UsageError
from habilis.gate.results import json_in


class Output:
    """The schema goes in the message: that works on every API and leaves the prefix unchanged."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind
        try:
            schema = msgspec.json.encode(schema_of(kind)).decode()
        except TypeError as error:
            raise UsageError(f"The output type has no JSON form: {error}") from error
        self.instruction = f"Your final answer must be only JSON that fits this schema: {schema}"

    def read(self, answer: str) -> Any:
        return from_json(json_in(answer), self._kind)
