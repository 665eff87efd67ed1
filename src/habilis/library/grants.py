"""What the person has allowed each tool, and asking them for the rest."""

import re
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import asdict, astuple, replace

from habilis.entries import Allow, Record
from habilis.errors import NotAdmitted, ToolError, UsageError
from habilis.gate import CallContext
from habilis.library.hosts import covers
from habilis.library.version import Needs, Version
from habilis.store import Database
from habilis.store.lease import current_lease


class Grant(Record, frozen=True):
    """`source` is the code that was last allowed: secrets and folders are granted to it alone.

    `read_only` says that the person accepted the tool's claim to change nothing on its hosts,
    and `always` that its calls need not ask.
    """

    packages: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    internal_hosts: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    read_only: bool = False
    always: bool = False
    source: str = ""


class _Stored(Grant, frozen=True):
    """In a shared database, `signature` shows which home the grant was given in."""

    signature: str = ""


class Grants:
    """With no `owner`, they are the database role's, or on a worker the run's submitter's."""

    def __init__(self, database: Database, owner: str, toolset: str) -> None:
        self._database, self._owner, self._toolset = database, owner, toolset

    async def get(self, tool: str) -> Grant:
        rows = await self._database.read(
            "SELECT body FROM grants WHERE owner = ? AND toolset = ? AND tool = ?",
            (*await self._scope(), tool),
        )
        return self._decoded(tool, rows[0][0]) if rows else Grant()

    async def all(self) -> dict[str, Grant]:
        rows = await self._database.read(
            "SELECT tool, body FROM grants WHERE owner = ? AND toolset = ? ORDER BY tool",
            await self._scope(),
        )
        return {tool: self._decoded(tool, body) for tool, body in rows}

    async def put(self, tool: str, grant: Grant) -> None:
        seal, fields = self._database.seal, astuple(grant)
        if seal and not current_lease.get():
            grant = _Stored(**asdict(grant), signature=seal.sign(self._toolset, tool, fields))
        await self._database.write(
            "INSERT INTO grants VALUES (?, ?, ?, ?) "
            "ON CONFLICT (owner, toolset, tool) DO UPDATE SET body = excluded.body",
            (*await self._scope(), tool, msgspec.json.encode(grant).decode()),
            durable=True,
        )

    async def widen(self, version: Version, *, always: bool, internal_hosts: list[str]) -> None:
        """For the person's own command: nothing that a model says leads here."""
        if strangers := set(internal_hosts) - set(version.needs.hosts):
            raise UsageError(f"{version.name} does not declare {', '.join(sorted(strangers))}.")
        held = await self.get(version.name)
        grant = replace(
            held,
            always=held.always or always,
            internal_hosts=_union(held.internal_hosts, internal_hosts),
            source=held.source or version.source,
        )
        await self.put(version.name, grant)

    async def revoke(self, tool: str) -> None:
        sql = "DELETE FROM grants WHERE owner = ? AND toolset = ? AND tool = ?"
        await self._database.write(sql, (*await self._scope(), tool), durable=True)

    async def _scope(self) -> tuple[str, str]:
        lease = current_lease.get() if self._database.seal else None
        return self._owner or (lease.owner if lease else await self._database.role()), self._toolset

    def _decoded(self, tool: str, body: str) -> Grant:
        """A machine's secrets, folders and private hosts are granted on that machine alone."""
        grant, seal = msgspec.json.decode(body, type=Grant), self._database.seal
        if seal is None:
            return grant
        if lease := current_lease.get():
            lent = tuple(host for host in grant.internal_hosts if host in lease.lent.internal_hosts)
            return replace(grant, internal_hosts=lent, write=())
        signature = msgspec.json.decode(body, type=_Stored).signature
        if seal.signed(signature, self._toolset, tool, astuple(grant)):
            return grant
        return replace(grant, internal_hosts=(), secrets=(), write=(), always=False)


async def obtain(
    held: Grant,
    name: str,
    needs: Needs,
    source: str,
    context: CallContext,
    *,
    testing: bool = False,
) -> Grant:
    """A grant that covers `needs`, asking once for whatever `held` and the run's flags do not.

    Tests get no secret and no folder, so while `testing` a change of code is not asked about:
    the grant stays with the code that was shown, and the first call asks.
    """
    _require_lent(name, needs)
    allow = context.journal.allow
    changed = held.source != source and not testing
    wants = _missing(held, needs, allow, changed)
    if wants:
        verb = "has changed. Allow it to" if changed and held.source else "wants to"
        text = "\n".join([f"{name} {verb}:", *(f"- {each}" for each in wants)])
        await context.confirm(name, text, _code_or_diff(name, held.source, source))
    elif needs.hosts == needs.secrets == needs.packages == () and held == Grant():
        return held
    sensitive = bool(needs.secrets or held.write)
    seen = not testing or not held.source or not sensitive
    internal = [host for host in needs.hosts if covers(allow.internal_hosts, host)]
    return replace(
        held,
        packages=_union(held.packages, map(package_name, needs.packages)),
        hosts=_union(held.hosts, needs.hosts),
        internal_hosts=_union(held.internal_hosts, internal),
        secrets=needs.secrets if seen else _union(held.secrets, needs.secrets),
        read_only=needs.read_only,
        always=held.always and not wants and not (sensitive and changed),
        source=source if seen else held.source,
    )


def package_name(requirement: str) -> str:
    """The name as an index knows it, without a version. Extras stay: they bring more packages."""
    match = re.fullmatch(
        r"\s*([A-Za-z0-9][\w.-]*)\s*(\[[\w.,\s-]*\])?[\s\w.,*+!<>=~]*", requirement
    )
    if not match:
        raise NotAdmitted(f"{requirement!r} is not a plain package name with an optional version.")
    return re.sub(r"[-_.]+", "-", match[1]).lower() + (match[2] or "")


def _require_lent(name: str, needs: Needs) -> None:
    """No grant opens a worker's environment, which holds its model's key too."""
    if (lease := current_lease.get()) and (kept := set(needs.secrets) - set(lease.lent.secrets)):
        raise ToolError(
            f"{name} needs {', '.join(sorted(kept))}, which this worker does not lend. Whoever "
            "runs it can start it with --allow-secret. The tool is not at fault."
        )


def _missing(held: Grant, needs: Needs, allow: Allow, changed: bool) -> list[str]:
    installable = {*held.packages, *map(package_name, allow.packages)}
    packages = [each for each in needs.packages if package_name(each) not in installable]
    # A claim to be read-only stops calls from asking, so a new claim is asked about too.
    reachable = held.hosts if held.read_only or not needs.read_only else ()
    reachable += allow.hosts + allow.internal_hosts
    hosts = [each for each in needs.hosts if not covers(reachable, each)]
    readable = allow.secrets + (() if changed else held.secrets)
    secrets = [each for each in needs.secrets if each not in readable]
    folders = [
        folder
        for folder in held.write
        if changed and not any(Path(folder).is_relative_to(each) for each in allow.write)
    ]
    effect = "it says it only reads, so calls will not ask" if needs.read_only else "calls will ask"
    wants = {
        "install {}": packages,
        f"connect to {{}} ({effect})": hosts,
        "read the secret {}": secrets,
        "write in {}": folders,
    }
    return [text.format(", ".join(values)) for text, values in wants.items() if values]


def _code_or_diff(name: str, old: str, new: str) -> str:
    if not old or old == new:
        return new
    import difflib

    lines = old.splitlines(keepends=True), new.splitlines(keepends=True)
    return "".join(difflib.unified_diff(*lines, f"{name}.py (allowed)", f"{name}.py (new)"))


def _union(old: Iterable[str], new: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*old, *new]))
