"""What the gate needs from a tool, wherever it comes from."""

import json
from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any

from habilis.gate.arguments import Checker
from habilis.transcript import ToolSpec

if TYPE_CHECKING:
    from habilis.gate.context import CallContext


class Tool(ABC):
    spec: ToolSpec
    returns = ""  # The type of its result, as Python spells it, if that is known.
    read_only = False
    is_local = False  # It is known to reach no host.
    needs_approval = False
    timeout: float | None = None
    # A composite acts only through its context, which replays what has already happened, so it
    # is safe to run again after a crash or a pause.
    composite = False

    @abstractmethod
    async def run(self, arguments: dict[str, Any], context: "CallContext") -> Any:
        """Return a JSON value. The arguments fit `spec.parameters`."""

    async def authorize(self, arguments: dict[str, Any], context: "CallContext") -> None:
        """Ask the person whatever must be asked. This may be repeated, so it runs nothing."""
        if self.needs_approval and not context.typed_by_person:
            await context.confirm_call(self.spec.name, arguments)

    def is_read_only(self, arguments: dict[str, Any], context: "CallContext") -> bool:
        return self.read_only

    def may_overlap(self, arguments: dict[str, Any], context: "CallContext") -> bool:
        """For a read-only call: whether no neighbour could depend on it."""
        return True

    @cached_property
    def checker(self) -> Checker:
        return Checker(self.spec.parameters)


def show_call(name: str, arguments: Any) -> str:
    if not isinstance(arguments, dict):
        return f"{name}({arguments})"
    pairs = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    return f"{name}({', '.join(pairs)})"
