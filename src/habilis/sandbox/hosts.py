"""Parse and match host patterns, and tell public addresses from private ones.

`Target` is the only parser, and `Target.covers` the only matching rule. Admission, grants and the
proxy all use them, so a host that can be declared can also be granted and reached.
"""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from habilis.errors import NotAdmitted
from habilis.text import Text

_AUTHORITY = re.compile(r"(?:([\w.*-]{1,254})|\[([0-9a-f:.]{2,45})\])(?::([0-9]{1,5}))?")
_WEB_PORTS = (80, 443)
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_SPECIAL = (ipaddress.IPv6Network("::/8"), ipaddress.IPv6Network("fec0::/10"))

LOOKUP_SECONDS = 3
# Stricter than a grant: only ASCII, and two labels after a wildcard, so nobody is asked for *.com.
_DECLARABLE = re.compile(r"(\*\.[\w-]+\.)?[\w-]+(\.[\w-]+)*(:\d+)?|\[.*", re.ASCII)
# Reserved for private networks, or withheld from the internet because they are so used.
_PRIVATE_DOMAINS = (".internal", ".local", ".home.arpa", ".home", ".corp", ".lan", ".intranet")


class Target(NamedTuple):
    """A host and port. In a pattern, the name may be `*.NAME`, and port 0 means 80 and 443."""

    name: str
    port: int

    @classmethod
    def parse(cls, authority: str, default_port: int) -> "Target":
        """Parse `NAME`, `NAME:PORT` or `[ADDRESS]:PORT`. Raises ValueError."""
        match = _AUTHORITY.fullmatch(authority.lower())
        if not match or not 0 < int(match[3] or 1) < 65536 or not is_address(match[2] or "::"):
            raise ValueError(
                Text(
                    "{authority!r} is not a host name with an optional port",
                    authority=authority[:80],
                )
            )
        name = (match[1] or match[2]).removesuffix(".").encode("idna").decode()
        return cls(name, int(match[3] or default_port))

    @classmethod
    def pattern(cls, text: str) -> "Target":
        """Parse a host as it is declared or granted. Raises ValueError."""
        pattern = cls.parse(text, 0)
        if "*" in pattern.name.removeprefix("*."):
            raise ValueError(
                Text("{name!r} may have a * only as its whole first label", name=pattern.name)
            )
        return pattern

    def covers(self, other: "Target") -> bool:
        """Whether this pattern allows all that `other` does. `*.NAME` does not cover `NAME`."""
        if other.port != self.port and (self.port or other.port not in _WEB_PORTS):
            return False
        if self.name.startswith("*."):
            return other.name.endswith(self.name[1:]) and not is_address(other.name)
        return other.name == self.name

    @property
    def is_localhost(self) -> bool:
        return f".{self.name}".endswith(".localhost")

    @property
    def authority(self) -> str:
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"

    def __str__(self) -> str:
        """Write the host as a grant does, without port 80 or 443."""
        return self.authority.rpartition(":")[0] if self.port in _WEB_PORTS else self.authority


class AllowedHosts:
    """The host patterns that one call may reach."""

    def __init__(self, hosts: Iterable[str]) -> None:
        self._granted = [Target.pattern(host) for host in hosts]

    def allows(self, target: Target) -> bool:
        """Whether the call may connect to this one host, which cannot be a wildcard."""
        return "*" not in target.name and any(grant.covers(target) for grant in self._granted)


def checked_host(host: str) -> str:
    """Return a declared host in lower case. Raises NotAdmitted unless the sandbox can grant it."""
    if not (_DECLARABLE.fullmatch(host) and _parse_or_none(host)):
        raise NotAdmitted(
            Text(
                "{host!r} is not a host. Write api.example.com, *.example.com or example.com:8443.",
                host=host,
            )
        )
    return host.lower()


def covers(granted: Iterable[str], wanted: str) -> bool:
    """Whether the granted patterns allow all that the pattern `wanted` does."""
    target = _parse_or_none(wanted)
    return any(
        text == wanted or (target and (pattern := _parse_or_none(text)) and pattern.covers(target))
        for text in granted
    )


def is_localhost(host: str) -> bool:
    """Whether a host pattern names `localhost` or a name under it."""
    return (target := _parse_or_none(host)) is not None and target.is_localhost


def is_numeric(host: str) -> bool:
    """Whether a host pattern is an IP address, with or without a port."""
    return (target := _parse_or_none(host)) is not None and is_address(target.name)


def is_plainly_private(host: str) -> bool:
    """Whether the host's spelling alone shows that it is on this machine or a private network."""
    if (target := _parse_or_none(host)) is None:
        return False
    if is_address(target.name):
        return not is_public(target.name)
    return target.is_localhost or "." not in target.name or target.name.endswith(_PRIVATE_DOMAINS)


def is_address(name: str) -> bool:
    """Whether a bare name is an IP address."""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def is_public(text: str) -> bool:
    """Whether an IP address is on the public internet, even if IPv6 wraps an IPv4 one."""
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        if address in _NAT64:
            address = ipaddress.IPv4Address(address.packed[-4:])
        elif carried := address.ipv4_mapped or address.sixtofour:
            address = carried
        elif any(address in network for network in _SPECIAL):
            return False
    return address.is_global and not address.is_multicast


async def private_addresses(hosts: Iterable[str]) -> dict[str, str]:
    """Look the hosts up, and return an address for each that has only private ones."""
    named = list(hosts)
    found = await asyncio.gather(*map(_look_up_declared, named))
    return {
        host: addresses[0]
        for host, addresses in zip(named, found, strict=True)
        if addresses and not any(map(is_public, addresses))
    }


async def look_up(name: str, port: int | None = None) -> list[str]:
    """Resolve a name to its addresses for TCP. Raises OSError."""
    found = await asyncio.get_running_loop().getaddrinfo(name, port, type=socket.SOCK_STREAM)
    return [str(entry[4][0]) for entry in found]


async def _look_up_declared(host: str) -> list[str]:
    target = _parse_or_none(host)
    if target and "*" not in target.name and not target.name.endswith(".invalid"):
        with suppress(OSError):  # A name that cannot be resolved now is taken to be public.
            async with asyncio.timeout(LOOKUP_SECONDS):
                return await look_up(target.name)
    return []


def _parse_or_none(host: str) -> Target | None:
    try:
        return Target.pattern(host)
    except ValueError:
        return None
