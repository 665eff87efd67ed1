"""What the user has allowed each tool, and asking them for the rest."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict, astuple, replace

from habilis.entries import Allow, Subject
from habilis.errors import NotAdmitted, ToolError, UsageError
from habilis.gate import CallContext
from habilis.library.store import ToolStore
from habilis.library.version import Grant, Needs, Version
from habilis.sandbox.hosts import (
    covers,
    is_localhost,
    is_numeric,
    is_plainly_private,
    private_addresses,
)
from habilis.sandbox.requirements import parse_requirement
from habilis.store.lease import current_lease
from habilis.text import Text


class _Stored(Grant, frozen=True):
    """A grant in a shared database, whose `signature` shows which home it was given in."""

    signature: str = ""


class Grants:
    """Reads and writes the grants of the database's role, or on a worker of the run's submitter."""

    def __init__(self, store: ToolStore) -> None:
        self._store, self._database, self._toolset = store, store.database, store.toolset

    async def get(self, tool: str) -> Grant:
        body = await self._store.grant(tool, await self._owner())
        return Grant() if body is None else self._decoded(tool, body)

    async def all(self) -> dict[str, Grant]:
        bodies = await self._store.grants(await self._owner())
        return {tool: self._decoded(tool, body) for tool, body in bodies.items()}

    async def put(self, tool: str, grant: Grant) -> None:
        if (seal := self._database.seal) and not current_lease.get():
            signature = seal.sign(self._toolset, tool, _signed_fields(grant))
            grant = _Stored(**asdict(grant), signature=signature)
        await self._store.put_grant(tool, await self._owner(), msgspec.json.encode(grant).decode())

    async def widen(
        self,
        version: Version,
        *,
        always: bool,
        internal_hosts: Sequence[str],
        update: Sequence[str] = (),
    ) -> None:
        """Add to a tool's grant. Only the user's own command leads here, never a model."""
        if update and (version.routine or version.needs.read_only):
            raise UsageError(
                Text("{tool} writes no file itself. Name the tool that does.", tool=version.name)
            )
        if not all(update):
            raise UsageError(Text("The path to update is empty."))
        paths = [os.path.realpath(os.path.expanduser(path)) for path in update]
        if undeclared := set(internal_hosts) - set(version.needs.hosts):
            raise UsageError(
                Text(
                    "{tool} does not declare {undeclared}.",
                    tool=version.name,
                    undeclared=", ".join(sorted(undeclared)),
                )
            )
        held = await self.get(version.name)
        grant = replace(
            held,
            always=held.always or always,
            internal_hosts=_union(held.internal_hosts, internal_hosts),
            source=held.source or version.source,
            write=_union(held.write, paths),
            update=_union(held.update, paths),
        )
        await self.put(version.name, grant)

    async def revoke(self, tool: str) -> None:
        await self._store.put_grant(tool, await self._owner(), None)

    async def _owner(self) -> str:
        lease = current_lease.get() if self._database.seal else None
        return lease.owner if lease else await self._database.role()

    def _decoded(self, tool: str, body: str) -> Grant:
        """Decode a grant, less whatever does not hold here.

        A machine's secrets, folders and private hosts are granted on that machine alone.
        """
        grant = msgspec.json.decode(body, type=Grant)
        seal = self._database.seal
        if seal is None:
            return grant
        if current_lease.get():
            return replace(_within_lease(grant), write=())
        signature = msgspec.json.decode(body, type=_Stored).signature
        if seal.signed(signature, self._toolset, tool, _signed_fields(grant)):
            return grant
        return replace(grant, internal_hosts=(), secrets=(), write=(), always=False, update=())


def _within_lease(grant: Grant) -> Grant:
    """Drop the private hosts that a worker's operator has not opened to runs."""
    if (lease := current_lease.get()) is None:
        return grant
    opened = tuple(host for host in grant.internal_hosts if host in lease.allowed.internal_hosts)
    return replace(grant, internal_hosts=opened)


def _signed_fields(grant: Grant) -> tuple[object, ...]:
    """Leave out an empty `update`, so that signatures made without that field still verify."""
    return astuple(grant) if grant.update else astuple(grant)[:-1]


class Missing(NamedTuple):
    """What a tool needs and the user has not allowed yet."""

    packages: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    private_hosts: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()


async def obtain(
    held: Grant,
    name: str,
    needs: Needs,
    source: str,
    context: CallContext,
    *,
    testing: bool = False,
) -> Grant:
    """Return a grant that covers `needs`, asking for whatever `held` and the run's flags do not.

    Tests get no secret and no folder, so while `testing` a change of code is not asked about:
    the grant stays with the code that was shown, and the first call asks.
    """
    _require_worker_secrets(name, needs)
    allow = context.journal.allow
    changed = held.source != source and not testing
    wanted = missing(held, needs, allow, changed=changed)
    if any(wanted):
        detail = _code_or_diff(name, held.source, source)
        asked = Allow(
            hosts=wanted.hosts + wanted.private_hosts,
            internal_hosts=wanted.private_hosts,
            packages=wanted.packages,
            secrets=wanted.secrets,
            write=wanted.folders,
        )
        subject = Subject(changed=changed and bool(held.source), read_only=needs.read_only)
        await context.confirm(name, "grant", detail=detail, needs=asked, subject=subject)
        unchecked = [host for host in wanted.hosts if not covers(held.internal_hosts, host)]
        private = await _confirm_private(name, unchecked, detail, context)
        wanted = wanted._replace(private_hosts=(*wanted.private_hosts, *private))
    return _within_lease(merge(held, needs, allow, source, approved=wanted, testing=testing))


def missing(held: Grant, needs: Needs, allow: Allow, *, changed: bool) -> Missing:
    """Return what neither `held` nor the run's flags allow. `changed` says that the code is new."""
    installable = set(map(package_name, held.packages + allow.packages)) if needs.packages else ()
    # A claim to be read-only stops calls from asking, so a new claim is asked about too.
    reachable = held.hosts if held.read_only or not needs.read_only else ()
    reachable += allow.hosts + allow.internal_hosts
    internal = held.internal_hosts + allow.internal_hosts
    hosts = [
        host
        for host in needs.hosts
        if not covers(reachable, host) or (is_localhost(host) and not covers(internal, host))
    ]
    readable = allow.secrets if changed else allow.secrets + held.secrets
    return Missing(
        packages=tuple(name for name in needs.packages if package_name(name) not in installable),
        hosts=tuple(host for host in hosts if not is_plainly_private(host)),
        private_hosts=tuple(filter(is_plainly_private, hosts)),
        secrets=tuple(name for name in needs.secrets if name not in readable),
        folders=tuple(
            folder
            for folder in held.write
            if changed and not any(map(Path(folder).is_relative_to, allow.write))
        ),
    )


def merge(
    held: Grant, needs: Needs, allow: Allow, source: str, *, approved: Missing, testing: bool
) -> Grant:
    """Return the grant that results once the user has `approved` what was missing.

    `always` and `update` are withdrawn when the tool needs more, or when code that holds a secret
    or a folder changes.
    """
    if held == Grant() and not (needs.is_networked or needs.packages):
        return held
    sensitive = bool(needs.secrets or held.write or held.update)
    withdrawn = any(approved) or (sensitive and held.source != source and not testing)
    keeps_old_code = testing and sensitive and bool(held.source)
    internal = [host for host in needs.hosts if covers(allow.internal_hosts, host)]
    # The sandbox needs no internal grant for a host that is granted by its address.
    internal += [host for host in approved.private_hosts if not is_numeric(host)]
    return replace(
        held,
        packages=_union(held.packages, map(package_name, needs.packages)),
        hosts=_union(held.hosts, needs.hosts),
        internal_hosts=_union(held.internal_hosts, internal),
        secrets=_union(held.secrets, needs.secrets) if keeps_old_code else needs.secrets,
        read_only=needs.read_only,
        always=held.always and not withdrawn,
        update=() if withdrawn else held.update,
        source=held.source if keeps_old_code else source,
    )


def package_name(requirement: str) -> str:
    """Return a package's name as an index knows it, without a version.

    Extras stay: they bring more packages.
    """
    from packaging.utils import canonicalize_name

    try:
        parsed = parse_requirement(requirement)
    except ValueError as error:
        raise NotAdmitted(Text("{error}.", error=error)) from None
    name = canonicalize_name(parsed.name)
    extras = ",".join(sorted(map(canonicalize_name, parsed.extras)))
    return f"{name}[{extras}]" if extras else name


async def _confirm_private(
    name: str, hosts: list[str], detail: str, context: CallContext
) -> list[str]:
    """Ask about those of the hosts just approved that turn out to be private, and return them.

    No name is looked up before it is approved, since a look-up sends it to its domain's owner.
    The finding is journaled, so a name that becomes private later is not offered on a resume.
    """
    names = [host for host in hosts if not is_numeric(host)]
    if not names or current_lease.get():  # Only its operator opens a worker's network.
        return []
    key = f"private addresses of {' '.join(names)}"
    found = {} if (context.id, key) in context.journal.noted else await private_addresses(names)
    if private := await context.note(key, lambda: found):
        await context.confirm(
            name,
            "private_hosts",
            detail=detail,
            needs=Allow(hosts=tuple(private), internal_hosts=tuple(private)),
            subject=Subject(addresses=private),
        )
    return list(private)


def _require_worker_secrets(name: str, needs: Needs) -> None:
    """Refuse a secret that a worker does not allow. Its environment holds its model's key too."""
    if (lease := current_lease.get()) and (kept := set(needs.secrets) - set(lease.allowed.secrets)):
        raise ToolError(
            Text(
                "{name} needs {kept}, which this worker does not allow. Whoever runs it can start "
                "it with --allow-secret. The tool is not at fault.",
                name=name,
                kept=", ".join(sorted(kept)),
            )
        )


def _code_or_diff(name: str, old: str, new: str) -> str:
    if not old or old == new:
        return new
    import difflib

    lines = old.splitlines(keepends=True), new.splitlines(keepends=True)
    return "".join(difflib.unified_diff(*lines, f"{name}.py (allowed)", f"{name}.py (new)"))


def _union(old: Iterable[str], new: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*old, *new]))
