"""The tools of MCP servers to which the user has said "always"."""

from typing import NamedTuple

import msgspec

from habilis.store import Database
from habilis.store.lease import current_lease
from habilis.tools.mcp.config import ServerConfig

# These are rows of `grants`, with the server's identity in place of a toolset.
OWNER_PREFIX = "mcp:"


class Trusted(NamedTuple):
    """A trusted tool, by the model's name for it. `at` is the label of its `server`."""

    name: str
    server: str
    at: str


class Trust:
    """Stores which MCP tools may run without asking."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def covers(self, server: ServerConfig, tool: str) -> bool:
        sql = "SELECT 1 FROM grants WHERE owner = ? AND toolset = ? AND tool = ?"
        return bool(await self._database.read(sql, await self._key(server, tool)))

    async def give(self, server: ServerConfig, tool: str, name: str) -> None:
        body = _encoded(Trusted(name, server.name, server.label))
        await self._database.write(
            "INSERT INTO grants VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
            (*await self._key(server, tool), body),
            durable=True,
        )

    async def all(self) -> list[Trusted]:
        rows = await self._database.read(
            "SELECT body FROM grants WHERE owner = ?", (await self._owner(),)
        )
        return sorted(msgspec.json.decode(body, type=Trusted) for (body,) in rows)

    async def revoke(self, trusted: Trusted) -> None:
        sql = "DELETE FROM grants WHERE owner = ? AND body = ?"
        await self._database.write(sql, (await self._owner(), _encoded(trusted)), durable=True)

    async def _key(self, server: ServerConfig, tool: str) -> tuple[str, str, str]:
        """Return a row's key, signed in a shared database so that only this home's rows count."""
        owner, seal = await self._owner(), self._database.seal
        return owner, seal.sign(owner, server.identity, tool) if seal else server.identity, tool

    async def _owner(self) -> str:
        """Name whose trust counts. In a shared database, one user's is not another's."""
        lease = current_lease.get() if self._database.seal else None
        return OWNER_PREFIX + (lease.owner if lease else await self._database.role())


def _encoded(trusted: Trusted) -> str:
    return msgspec.json.encode(trusted).decode()
