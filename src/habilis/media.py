"""Files that a model looks at, rather than reads as text."""

from pathlib import Path

from habilis.transcript import Media

MAX_MEDIA_MB = 20
_IMAGES = {".jpg": "jpeg", ".jpeg": "jpeg", ".png": "png", ".gif": "gif", ".webp": "webp"}
_TYPES = {".pdf": "application/pdf"} | {end: f"image/{kind}" for end, kind in _IMAGES.items()}


def media_in(path: Path) -> Media | None:
    """None for any other kind of file. Raises ValueError for one that is too large to send."""
    media_type = _TYPES.get(path.suffix.lower())
    if not (media_type and path.is_file()):
        return None
    if path.stat().st_size > MAX_MEDIA_MB * 2**20:
        raise ValueError(f"over {MAX_MEDIA_MB} MB, so only tools can read it")
    return Media(path.name, media_type, path.read_bytes())
