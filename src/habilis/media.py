"""Files that a model looks at, rather than reads as text."""

from pathlib import Path

from habilis.transcript import Media

MAX_MEDIA_MB = 20
_IMAGES = {".jpg": "jpeg", ".jpeg": "jpeg", ".png": "png", ".gif": "gif", ".webp": "webp"}
_TYPES = {".pdf": "application/pdf"} | {end: f"image/{kind}" for end, kind in _IMAGES.items()}
# Saved pictures often have the wrong ending, and a provider refuses a type that is not the data's.
_OPENINGS = {b"\xff\xd8\xff": ".jpg", b"\x89PNG": ".png", b"GIF8": ".gif", b"RIFF": ".webp"}


def media_in(path: Path) -> Media | None:
    """None for an empty file or another kind. Raises ValueError for one too large to send."""
    media_type = _TYPES.get(path.suffix.lower())
    if not (media_type and path.is_file() and path.stat().st_size):
        return None
    if path.stat().st_size > MAX_MEDIA_MB * 2**20:
        raise ValueError(f"over {MAX_MEDIA_MB} MB, so only tools can read it")
    data = path.read_bytes()
    found = (_TYPES[end] for opening, end in _OPENINGS.items() if data.startswith(opening))
    return Media(path.name, next(found, media_type), data)
