"""The person's request as the model reads it: their words, their files, the tools on offer."""

import asyncio
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from habilis.constants import CONTEXT_TAG
from habilis.conversion import from_json, schema_of
from habilis.entries import Allow, RunRequested
from habilis.errors import UsageError
from habilis.settings import Settings
from habilis.transcript import Media, Message, media_in
from habilis.values import json_in

MAX_PROMPT = 1_000_000
MAX_FILES = 200
# Enough to choose a tool and its arguments. More would tempt the model to add up rows itself.
SAMPLE_ROWS = 5
# Text is shown whole up to the first size. Past it a glimpse will do, if a plan can read the rest.
WHOLE_BYTES, GLIMPSE, NO_OTHER_WAY = 2000, 300, 20_000
File = str | os.PathLike[str]


def validate_request(
    prompt: str, files: Iterable[File], allow: Allow | None, settings: Settings
) -> RunRequested:
    named = _each(files, "file to attach")
    if not prompt.strip() and not named:
        raise UsageError("The request is empty.")
    if len(prompt) > MAX_PROMPT:
        raise UsageError(f"The request is over {MAX_PROMPT:,} characters. Attach it as a file.")
    if len(named) > MAX_FILES:
        raise UsageError(f"More than {MAX_FILES} files are attached. Attach their folder instead.")
    attached = [_attachable(file, Path(settings.home)) for file in named]
    try:
        "".join([prompt, *attached]).encode()
    except UnicodeError:
        raise UsageError("The request, or a file's name, is not valid UTF-8 text.") from None
    return RunRequested(
        prompt, tuple(dict.fromkeys(attached)), resolve_paths(allow), None, settings.toolset
    )


def resolve_paths(allow: Allow | None) -> Allow:
    """Folders are fixed now, so that a grant means the same when resumed somewhere else."""
    if allow is None:
        return Allow()
    allow = Allow(**{kind: _each(given, f"{kind} grant") for kind, given in asdict(allow).items()})
    read, write = (
        tuple(os.path.realpath(os.path.expanduser(path)) for path in paths)
        for paths in (allow.read, allow.write)
    )
    return replace(allow, read=read, write=write)


async def message(
    asked: RunRequested, offers: Sequence[str], closing: str, has_plans: bool
) -> Message:
    notes = [f"Now: {time.strftime('%Y-%m-%d %a %H:%M %z %Z')}"]
    media: list[Media] = []
    for file in asked.files:
        note, looked_at = await asyncio.to_thread(
            _describe, Path(file), len(asked.files), has_plans
        )
        notes.append(f"Attached: {file}{note}")
        media += looked_at
    notes += [f"Tools may read: {path}" for path in asked.allow.read]
    notes += [f"Tools may write: {path}" for path in asked.allow.write]
    if offers:
        notes += ["Offered tools:", *offers]
    context = "\n".join(filter(None, [*notes, closing]))
    return Message(f"{asked.text}{CONTEXT_TAG}{context}\n</context>", tuple(media))


def _each(given: File | Iterable[File], what: str) -> tuple[str, ...]:
    """Letter by letter, "/data" would name the root; an empty path would be the working folder."""
    several = [given] if isinstance(given, str | os.PathLike) else given
    names = tuple(os.fspath(each) for each in several)
    if not all(name and "\0" not in name for name in names):
        raise UsageError(f"A {what} is empty or not a valid name.")
    return names


def _attachable(given: str, home: Path) -> str:
    from habilis.library.file_access import is_env_file, is_protected

    path = Path(os.path.realpath(os.path.expanduser(given)))
    if not (os.path.isfile(path) or os.path.isdir(path)):
        raise UsageError(f"Cannot attach {given}: there is no such file or folder.")
    if is_env_file(Path(given)) or is_protected(path, home, outputs_too=False):
        raise UsageError(f"Cannot attach {Path(given)}: it holds keys or Habilis's own state.")
    if not os.access(path, os.R_OK):
        raise UsageError(f"Cannot attach {given}: it is not readable.")
    return str(path)


def _describe(path: Path, file_count: int, has_plans: bool) -> tuple[str, list[Media]]:
    from habilis.tables import preview, read_sheets

    try:
        if media := media_in(path):
            return "", [media]
    except ValueError as too_large:
        return f" ({too_large})", []
    samples = [
        "\n".join([sheet.form, *[sheet.show(r) for r in sheet.rows[:50] if any(r)][:SAMPLE_ROWS]])
        + ("\n…" if len(sheet.rows) > SAMPLE_ROWS else "")
        for sheet in read_sheets(path, 2**16)
    ]
    room = (WHOLE_BYTES if has_plans else NO_OTHER_WAY) // file_count
    if has_plans and path.is_file() and path.stat().st_size > room:
        room = GLIMPSE
    shown = "\n".join(samples) or preview(path, max(room, GLIMPSE))
    return f"\n<file>\n{shown.replace('</file>', '<∕file>')}\n</file>", []


class Output:
    """The schema goes in the message: that works on every API and leaves the prefix unchanged."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind
        try:
            schema = msgspec.json.encode(schema_of(kind)).decode()
        except TypeError as error:
            raise UsageError(f"The output type has no JSON form: {error}") from error
        self.instruction = f"Your final answer must be only JSON that fits this schema: {schema}"

    def read(self, answer: str) -> Any:
        return from_json(json_in(answer), self._kind)
