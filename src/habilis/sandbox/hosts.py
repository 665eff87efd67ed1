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
    name: str
    port: int

    @classmethod
    def parse(cls, authority: str, default_port: int) -> "Target":
        """Raises ValueError."""
        match = _AUTHORITY.fullmatch(authority.lower())
        if not match or not 0 < int(match[3] or 1) < 65536:
            raise ValueError(f"{authority[:80]!r} is not a host name with an optional port")
        name = (match[1] or match[2]).removesuffix(".").encode("idna").decode()
        return cls(name, int(match[3] or default_port))

    @property
    def authority(self) -> str:
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"

    def __str__(self) -> str:
        """As a grant would spell it."""
        return self.authority.rpartition(":")[0] if self.port in _WEB_PORTS else self.authority


class Grants:
    """Each is `NAME` or `*.NAME`, with an optional port. `*.NAME` does not cover `NAME`."""

    def __init__(self, hosts: Iterable[str]) -> None:
        self._granted = [Target.parse(host, 0) for host in hosts]
        for name, _ in self._granted:
            if "*" in name.removeprefix("*."):
                raise ValueError(f"{name!r} may have a * only as its whole first label")

    def cover(self, target: Target) -> bool:
        return "*" not in target.name and any(
            target.port in ((port,) if port else _WEB_PORTS) and _matches(name, target.name)
            for name, port in self._granted
        )


def _matches(pattern: str, name: str) -> bool:
    if pattern.startswith("*."):
        return name.endswith(pattern[1:]) and not is_address(name)
    return name == pattern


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
