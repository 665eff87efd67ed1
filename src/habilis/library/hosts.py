"""The hosts that a tool declares: which are valid, which a grant covers, and which are private."""

import asyncio
import re
import socket
from collections.abc import Iterable
from contextlib import suppress

from habilis.errors import NotAdmitted
from habilis.sandbox.hosts import Target, is_address, is_public

LOOKUP_SECONDS = 3
# Stricter than a grant: only ASCII, and two labels after a wildcard, so nobody is asked for *.com.
_DECLARABLE = re.compile(r"(\*\.[\w-]+\.)?[\w-]+(\.[\w-]+)*(:\d+)?|\[.*", re.ASCII)
# Reserved for private networks, or withheld from the internet because they are so used.
_PRIVATE_DOMAINS = (".internal", ".local", ".home.arpa", ".home", ".corp", ".lan", ".intranet")


def checked_host(host: str) -> str:
    """Return a declared host in lower case. Raises NotAdmitted unless the sandbox can grant it."""
    if not (_DECLARABLE.fullmatch(host) and _parsed(host)):
        raise NotAdmitted(
            f"{host!r} is not a host. Write api.example.com, *.example.com or example.com:8443."
        )
    return host.lower()


def covers(granted: Iterable[str], wanted: str) -> bool:
    """Whether the granted patterns allow all that the pattern `wanted` does."""
    target = _parsed(wanted)
    return any(
        text == wanted or (target and (pattern := _parsed(text)) and pattern.covers(target))
        for text in granted
    )


def is_localhost(host: str) -> bool:
    return (target := _parsed(host)) is not None and target.is_localhost


def is_numeric(host: str) -> bool:
    return (target := _parsed(host)) is not None and is_address(target.name)


def is_plainly_private(host: str) -> bool:
    """Whether the host's spelling alone shows that it is on this machine or a private network."""
    if (target := _parsed(host)) is None:
        return False
    if is_address(target.name):
        return not is_public(target.name)
    return target.is_localhost or "." not in target.name or target.name.endswith(_PRIVATE_DOMAINS)


async def private_addresses(hosts: Iterable[str]) -> dict[str, str]:
    """Look the hosts up, and return an address for each that has only private ones."""
    named = list(hosts)
    found = await asyncio.gather(*map(_addresses, named))
    return {
        host: addresses[0]
        for host, addresses in zip(named, found, strict=True)
        if addresses and not any(map(is_public, addresses))
    }


async def _addresses(host: str) -> list[str]:
    target = _parsed(host)
    if target and "*" not in target.name and not target.name.endswith(".invalid"):
        with suppress(OSError):  # A name that cannot be resolved now is taken to be public.
            async with asyncio.timeout(LOOKUP_SECONDS):
                loop = asyncio.get_running_loop()
                found = await loop.getaddrinfo(target.name, None, type=socket.SOCK_STREAM)
                return [str(entry[4][0]) for entry in found]
    return []


def _parsed(host: str) -> Target | None:
    try:
        return Target.pattern(host)
    except ValueError:
        return None
