"""A merged tool's name, which still answers."""

from typing import Any

from habilis.gate import CallContext, Tool
from habilis.library.version import Version


class Alias(Tool):
    """The survivor's code, under the survivor's grants, called with the old parameter names."""

    def __init__(self, merged: Version, survivor: Tool) -> None:
        self.spec = merged.spec
        self._number, self._survivor = merged.number, survivor
        old, new = (each.parameters.get("properties", {}) for each in (self.spec, survivor.spec))
        self._names = dict(zip(old, new, strict=False))

    def is_read_only(self, arguments: dict[str, Any], context: CallContext) -> bool:
        return self._survivor.is_read_only(self.renamed(arguments), context)

    async def authorize(self, arguments: dict[str, Any], context: CallContext) -> None:
        await self._survivor.authorize(self.renamed(arguments), context)

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        try:
            return await self._survivor.run(self.renamed(arguments), context)
        finally:
            context.version = self._number  # The call is recorded under the old name.

    def renamed(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {self._names.get(name, name): value for name, value in arguments.items()}
