"""The person's request as the model reads it: their words, their files, the tools on offer."""

import asyncio
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from habilis.entries import Allow, Asked
from habilis.errors import UsageError
from habilis.settings import Settings
from habilis.transcript import Media, Message

MAX_PROMPT = 1_000_000
MAX_FILES = 200
MAX_MEDIA_MB = 20
# Enough to choose a tool and its arguments. More would tempt the model to add up rows itself.
SAMPLE_ROWS = 5
PROSE_CHARACTERS = 4000
_MEDIA_TYPES = {".pdf": "application/pdf", ".jpg": "image/jpeg", ".jpeg": "image/jpeg"}
_MEDIA_TYPES |= {f".{kind}": f"image/{kind}" for kind in ("png", "gif", "webp")}
File = str | os.PathLike[str]


def checked(prompt: str, files: Iterable[File], allow: Allow | None, settings: Settings) -> Asked:
    attached = [_attachable(Path(file), Path(settings.home)) for file in files]
    if not prompt.strip() and not attached:
        raise UsageError("The request is empty.")
    if len(prompt) > MAX_PROMPT:
        raise UsageError(f"The request is over {MAX_PROMPT:,} characters. Attach it as a file.")
    if len(attached) > MAX_FILES:
        raise UsageError(f"More than {MAX_FILES} files are attached. Attach their folder instead.")
    try:
        "".join([prompt, *attached]).encode()
    except UnicodeError:
        raise UsageError("The request, or a file's name, is not valid UTF-8 text.") from None
    return Asked(prompt, tuple(dict.fromkeys(attached)), resolved(allow), None, settings.toolset)


def resolved(allow: Allow | None) -> Allow:
    """Folders are fixed now, so that a grant means the same when resumed somewhere else."""
    if allow is None:
        return Allow()
    read, write = (
        tuple(os.path.realpath(os.path.expanduser(path)) for path in paths)
        for paths in (allow.read, allow.write)
    )
    return replace(allow, read=read, write=write)


async def message(asked: Asked, offers: Sequence[str], closing: str = "") -> Message:
    notes = [f"Now: {time.strftime('%Y-%m-%d %a %H:%M %z %Z')}"]
    media: list[Media] = []
    for file in asked.files:
        note, looked_at = await asyncio.to_thread(_describe, Path(file), len(asked.files))
        notes.append(f"Attached: {file}{note}")
        media += looked_at
    notes += [f"Tools may read: {path}" for path in asked.allow.read]
    notes += [f"Tools may write: {path}" for path in asked.allow.write]
    if offers:
        notes += ["Offered tools:", *offers]
    context = "\n".join(filter(None, [*notes, closing]))
    return Message(f"{asked.text}\n\n<context>\n{context}\n</context>", tuple(media))


def _attachable(given: Path, home: Path) -> str:
    from habilis.library.reach import is_env_file, is_protected

    path = Path(os.path.realpath(given.expanduser()))
    if not (os.path.isfile(path) or os.path.isdir(path)):
        raise UsageError(f"Cannot attach {given}: there is no such file or folder.")
    if is_env_file(given) or is_protected(path, home, outputs_too=False):
        raise UsageError(f"Cannot attach {given}: it holds keys or Habilis's own state.")
    if not os.access(path, os.R_OK):
        raise UsageError(f"Cannot attach {given}: it is not readable.")
    return str(path)


def _describe(path: Path, file_count: int) -> tuple[str, list[Media]]:
    from habilis.tables import preview, read_sheets

    if (media_type := _MEDIA_TYPES.get(path.suffix.lower())) and path.is_file():
        if path.stat().st_size > MAX_MEDIA_MB * 2**20:
            return f" (over {MAX_MEDIA_MB} MB, so only tools can read it)", []
        return "", [Media(path.name, media_type, path.read_bytes())]
    samples = [
        "\n".join([sheet.form, *[sheet.show(r) for r in sheet.rows[:50] if any(r)][:SAMPLE_ROWS]])
        + ("\n…" if len(sheet.rows) > SAMPLE_ROWS else "")
        for sheet in read_sheets(path, 2**16)
    ]
    shown = "\n".join(samples) or preview(path, max(PROSE_CHARACTERS // file_count, 200))
    return f"\n<file>\n{shown.replace('</file>', '<∕file>')}\n</file>", []
