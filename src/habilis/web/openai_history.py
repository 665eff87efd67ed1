"""From a client's list of messages to one request, in the conversation that they came from."""

import base64
import binascii
import hashlib
import mimetypes
from collections.abc import AsyncIterator, Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from habilis.api.conversations import Conversations
from habilis.errors import UsageError
from habilis.prompts import prompt
from habilis.text import Text
from habilis.transcript import Media
from habilis.web.uploads import Uploads

KEPT_THREADS = 10_000


class _Image(Struct):
    url: str


class _File(Struct):
    file_data: str = ""
    filename: str = ""


class _Part(Struct):
    type: Literal["text", "image_url", "file", "refusal"]
    text: str = ""
    image_url: _Image | None = None
    file: _File | None = None


class ClientMessage(Struct):
    """One message of a client's history."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text for part in self.content if part.text)
        return self.content or ""

    @property
    def files(self) -> list[_File]:
        parts = self.content if isinstance(self.content, list) else []
        found = (_File(part.image_url.url) if part.image_url else part.file for part in parts)
        return [file for file in found if file]


class Threads:
    """Remembers which conversation ended in which messages. Any other history is quoted.

    An edit or a regenerated reply therefore begins a conversation that never saw the old turn.
    """

    def __init__(self, conversations: Conversations) -> None:
        self._conversations = conversations
        self._known: dict[bytes, tuple[str, int] | None] = {}

    async def take(self, owner: str, messages: Sequence[ClientMessage]) -> tuple[str | None, int]:
        """Return the conversation that ended in those messages, if any, and its number of runs."""
        if known := self._known.pop(_digest(owner, messages), None):
            stored = await self._conversations.find(known[0])  # It may have been deleted.
            if stored and stored.run_count == known[1]:
                return known
        return None, 0

    def keep(
        self, owner: str, messages: Sequence[ClientMessage], conversation: str, requests: int
    ) -> None:
        key = _digest(owner, messages)
        # Two conversations that read alike may have made different calls, so neither is trusted.
        self._known[key] = None if key in self._known else (conversation, requests)
        if len(self._known) > KEPT_THREADS:
            del self._known[next(iter(self._known))]


def as_prompt(messages: Sequence[ClientMessage]) -> str:
    """Return the last message as a prompt, with the earlier ones quoted after it."""
    *earlier, latest = messages
    if not earlier:
        return latest.text
    lines = [msgspec.json.encode({said.role: said.text}).decode() for said in earlier]
    return "\n".join([latest.text, "", "<earlier>", prompt("retold"), *lines, "</earlier>"])


async def uploaded(messages: Sequence[ClientMessage], uploads: Uploads) -> list[str]:
    """Store the messages' attachments, and return their upload ids."""
    files = [decoded(file) for message in messages for file in message.files]
    return [await uploads.save(file.name, _once(file.data)) for file in files]


def decoded(file: _File) -> Media:
    """Decode an attachment's data: URL. Raises UsageError."""
    head, marker, data = file.file_data.partition(";base64,")
    if not (marker and head.startswith("data:")):
        raise UsageError(
            Text("Send an image or a file as a base64 data: URL. No address is fetched.")
        )
    media_type = head.removeprefix("data:")
    name = file.filename or f"attachment{mimetypes.guess_extension(media_type) or ''}"
    try:
        return Media(name, media_type, base64.b64decode(data, validate=True))
    except (binascii.Error, ValueError) as error:
        raise UsageError(Text("An attachment is not valid base64: {error}", error=error)) from None


async def _once(data: bytes) -> AsyncIterator[bytes]:
    yield data


def _digest(owner: str, messages: Sequence[ClientMessage]) -> bytes:
    said = [(message.role, message.text.strip(), message.files) for message in messages]
    return hashlib.sha256(msgspec.json.encode([owner, said])).digest()
