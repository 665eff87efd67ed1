"""Which hosts a call was granted, and which addresses count as the public internet."""

import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple

_AUTHORITY = re.compile(r"(?:([\w.*-]{1,254})|\[([0-9a-f:.]{2,45})\])(?::([0-9]{1,5}))?")
_WEB_PORTS = (80, 443)
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_SPECIAL = (ipaddress.IPv6Network("::/8"), ipaddress.IPv6Network("fec0::/10"))


class Target(NamedTuple):
    """A host and port. In a pattern, the name may be `*.NAME`, and port 0 means 80 and 443."""

    name: str
    port: int

    @classmethod
    def parse(cls, authority: str, default_port: int) -> "Target":
        """Parse `NAME`, `NAME:PORT` or `[ADDRESS]:PORT`. Raises ValueError."""
        match = _AUTHORITY.fullmatch(authority.lower())
        if not match or not 0 < int(match[3] or 1) < 65536 or not is_address(match[2] or "::"):
            raise ValueError(f"{authority[:80]!r} is not a host name with an optional port")
        name = (match[1] or match[2]).removesuffix(".").encode("idna").decode()
        return cls(name, int(match[3] or default_port))

    @classmethod
    def pattern(cls, text: str) -> "Target":
        """Parse a host as it is declared or granted. Raises ValueError."""
        pattern = cls.parse(text, 0)
        if "*" in pattern.name.removeprefix("*."):
            raise ValueError(f"{pattern.name!r} may have a * only as its whole first label")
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
        """As a grant would spell it."""
        return self.authority.rpartition(":")[0] if self.port in _WEB_PORTS else self.authority


class Grants:
    """The host patterns that one call may reach."""

    def __init__(self, hosts: Iterable[str]) -> None:
        self._granted = [Target.pattern(host) for host in hosts]

    def cover(self, target: Target) -> bool:
        return "*" not in target.name and any(grant.covers(target) for grant in self._granted)


def is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        if address in _NAT64:
            address = ipaddress.IPv4Address(address.packed[-4:])
        elif carried := address.ipv4_mapped or address.sixtofour:
            address = carried
        elif any(address in network for network in _SPECIAL):
            return False
    return address.is_global and not address.is_multicast
