"""What a conversation has on disk, and deleting it with the conversation.

An upload arrives before its conversation has an id, so it lies in `outputs/uploads/ID/`, and an
empty file `ID.CONVERSATION` beside that folder marks each conversation that uses it.
"""

import shutil
from pathlib import Path

from habilis.api.runtime import Runtime
from habilis.errors import StoreError
from habilis.store import conversations

UPLOADS = "uploads"


def link_upload(upload: Path, conversation: str) -> None:
    upload.parent.with_suffix(f".{conversation}").touch()


async def delete_conversation(runtime: Runtime, conversation: str) -> None:
    """The rows go last but for the index, so that a deletion that fails can be run again."""
    await conversations.require(runtime.database, conversation)
    try:
        _remove(runtime.outputs / conversation)
        _release_uploads(runtime.outputs / UPLOADS, conversation)
        await conversations.delete(runtime.database, conversation)
        # The index has copied words from requests. The next search builds it again.
        _remove(runtime.home / "index")
    except OSError as error:
        raise StoreError(f"Cannot delete all of conversation {conversation}: {error}") from error


def _release_uploads(uploads: Path, conversation: str) -> None:
    for mark in list(uploads.glob(f"*.{conversation}")):
        if list(uploads.glob(f"{mark.stem}.*")) == [mark]:
            _remove(mark.with_suffix(""))
        mark.unlink()


def _remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
