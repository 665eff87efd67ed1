"""Host patterns, as a tool declares them and a person grants them."""

import re
from collections.abc import Iterable

from habilis.errors import NotAdmitted

_LABEL = r"[a-z0-9_]([a-z0-9_-]*[a-z0-9])?"
# A wildcard needs two labels after it, so that nobody is asked to allow "*.com".
_HOST = re.compile(rf"((\*\.{_LABEL}\.)?{_LABEL}(\.{_LABEL})*|\[[0-9a-f:]+\])(:[0-9]{{1,5}})?")


def checked_host(host: str) -> str:
    if len(host) > 260 or not _HOST.fullmatch(host.lower()):
        raise NotAdmitted(
            f"{host!r} is not a host. Write api.example.com, *.example.com or example.com:8443."
        )
    return host.lower()


def covers(granted: Iterable[str], wanted: str) -> bool:
    """A pattern with no port stands for the two usual ones."""
    spellings = {wanted, re.sub(r":(80|443)$", "", wanted)}
    return any(
        each == pattern or (pattern.startswith("*.") and each.endswith(pattern[1:]))
        for pattern in map(str.lower, granted)
        for each in spellings
    )
