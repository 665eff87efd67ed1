"""Define what a model reads and writes, independent of any provider, and load attachments."""

import os
import re
from pathlib import Path
from typing import Any

from msgspec import Struct

MAX_SUMMARY = 300
# What a request shows of an attached file.
FILE_SAMPLE = re.compile(r"\n<file>\n.*?\n</file>", re.DOTALL)

MAX_MEDIA_MB = 20
_IMAGES = {".jpg": "jpeg", ".jpeg": "jpeg", ".png": "png", ".gif": "gif", ".webp": "webp"}
_MEDIA_TYPES = {".pdf": "application/pdf"} | {
    suffix: f"image/{kind}" for suffix, kind in _IMAGES.items()
}
# Images often have the wrong extension, and a provider refuses a type that is not the data's.
_MAGIC_BYTES = {b"\xff\xd8\xff": ".jpg", b"\x89PNG": ".png", b"GIF8": ".gif", b"RIFF": ".webp"}


class Usage(Struct, frozen=True, omit_defaults=True):
    """Model calls and their tokens. `input_tokens` includes both cache counts.

    `billed_dollars` is what the provider says that it charged, where it says so.
    """

    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    billed_dollars: float = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.model_calls + other.model_calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.billed_dollars + other.billed_dollars,
        )


class ToolSpec(Struct, frozen=True):
    """A tool as the model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]

    @property
    def summary(self) -> str:
        """The description's first paragraph, on one line."""
        return " ".join(self.description.partition("\n\n")[0].split())[:MAX_SUMMARY]


class Media(Struct, frozen=True):
    """An image or a PDF that the model is to look at."""

    name: str
    media_type: str
    data: bytes


class Message(Struct, frozen=True, omit_defaults=True, tag="message"):
    """A turn in the user's role."""

    text: str
    media: tuple[Media, ...] = ()


class ToolCall(Struct, frozen=True):
    """A call that the model asked for.

    `id` pairs it with its result on the wire and is unique within a context. `arguments` is
    JSON text as the model wrote it, so it may be empty or broken.
    """

    id: str
    name: str
    arguments: str


def new_call_id() -> str:
    """Make an id for a call that has none. Mistral takes nine letters or digits, no other."""
    return os.urandom(5).hex()[:9]


class Reply(Struct, frozen=True, omit_defaults=True, tag="reply"):
    """One whole reply from a model.

    `text` is what was said to the user. `native` is the reply in its API's own JSON, with
    reasoning and signatures, to be sent back unchanged. `cut_off` says that the model ran
    out of output tokens. `small_model` says that its copying and its prose need checking.
    """

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    usage: Usage = Usage(model_calls=1)
    cut_off: bool = False
    native: str = ""
    small_model: bool = False


class ToolResult(Struct, frozen=True, omit_defaults=True, tag="result"):
    """The answer to the `ToolCall` with the id `call_id`."""

    call_id: str
    text: str
    is_error: bool = False


Item = Message | Reply | ToolResult
"""One element of the conversation that a model is shown."""


def media_in(path: Path) -> Media | None:
    """Load an image or a PDF, or return None for an empty file or another kind.

    Raises ValueError for one that is too large to send.
    """
    media_type = _MEDIA_TYPES.get(path.suffix.lower())
    if not (media_type and path.is_file() and path.stat().st_size):
        return None
    if path.stat().st_size > MAX_MEDIA_MB * 2**20:
        raise ValueError(f"over {MAX_MEDIA_MB} MB, so only tools can read it")
    data = path.read_bytes()
    found = (
        _MEDIA_TYPES[suffix] for magic, suffix in _MAGIC_BYTES.items() if data.startswith(magic)
    )
    return Media(path.name, next(found, media_type), data)
