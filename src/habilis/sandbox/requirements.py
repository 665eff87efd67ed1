"""Parse the packages that a tool declares and the user grants."""

import re
from typing import TYPE_CHECKING

from habilis.text import Text

if TYPE_CHECKING:
    from packaging.requirements import Requirement

# This leaves out URLs, paths, markers and further lines, any of which could lead past the index.
_PLAIN = re.compile(r"[\w .,*+!<>=~\[\]-]{1,200}", re.ASCII)
# uv takes a name that ends like an archive for a file.
_ARCHIVE = re.compile(r"\.(whl|zip|tar|tgz|tbz|txz|tlz|gz|bz2|xz|lz|lzma|zst)$", re.IGNORECASE)


def parse_requirement(text: str) -> "Requirement":
    """Parse a package's name with optional extras and versions. Raises ValueError."""
    from packaging.requirements import InvalidRequirement, Requirement

    text = text.strip()
    try:
        if _PLAIN.fullmatch(text) and "===" not in text and not _ARCHIVE.search(text):
            requirement = Requirement(text)
            if not _ARCHIVE.search(requirement.name):
                return requirement
    except InvalidRequirement:
        pass
    shown = without_logins(text)[:80]
    raise ValueError(
        Text("{shown!r} is not a plain package name with an optional version", shown=shown)
    )


def without_logins(text: str) -> str:
    """Remove the user and password from each URL in a text."""
    return re.sub(r"://[^/@\s]*@", "://", text)
