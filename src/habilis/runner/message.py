"""The user's request as the model reads it: their words, their files and the tools on offer."""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path

from habilis.constants import CONTEXT_TAG
from habilis.entries import RunRequested
from habilis.transcript import Media, Message, media_in

# Enough to choose a tool and its arguments. More would tempt the model to add up rows itself.
SAMPLE_ROWS = 5
WHOLE_BYTES = 2000  # Text up to this size is shown whole.
PREVIEW_BYTES = 300  # This much of a longer text will do, since a plan can read the rest.
BYTES_WITHOUT_PLANS = 20_000


async def first_message(
    asked: RunRequested, offers: Sequence[str], closing: str, has_plans: bool
) -> Message:
    """Build the message that opens a run. `closing` is the last line of its context."""
    notes = [f"Now: {time.strftime('%Y-%m-%d %a %H:%M %z %Z')}"]
    media: list[Media] = []
    for file in asked.files:
        note, shown = await asyncio.to_thread(_describe, Path(file), len(asked.files), has_plans)
        notes.append(f"Attached: {file}{note}")
        media += shown
    notes += [f"Tools may read: {path}" for path in asked.allow.read]
    notes += [f"Tools may write: {path}" for path in asked.allow.write]
    if offers:
        notes += ["Offered tools:", *offers]
    context = "\n".join(filter(None, [*notes, closing]))
    return Message(f"{asked.text}{CONTEXT_TAG}{context}\n</context>", tuple(media))


def _describe(path: Path, file_count: int, has_plans: bool) -> tuple[str, list[Media]]:
    """Return a sample of an attached file as text, or the file itself if a model can view it."""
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
    room = (WHOLE_BYTES if has_plans else BYTES_WITHOUT_PLANS) // file_count
    if has_plans and path.is_file() and path.stat().st_size > room:
        room = PREVIEW_BYTES
    shown = "\n".join(samples) or preview(path, max(room, PREVIEW_BYTES))
    return f"\n<file>\n{shown.replace('</file>', '<∕file>')}\n</file>", []
