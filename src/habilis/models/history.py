"""A conversation as encoded bytes that only grow."""

from habilis.models.codec import Codec
from habilis.models.providers import PDF
from habilis.transcript import Item, Media, Message, Reply


class History:
    """Encodes each item once, and leaves out the attachments that the model cannot take."""

    def __init__(self, codec: Codec, opening: bytes, media_types: frozenset[str]) -> None:
        self._codec, self._media_types = codec, media_types
        self._role = "system" if opening else ""
        self.parts = [opening] if opening else []
        self.used_ids: set[str] = set()
        self.left_out: list[str] = []
        """Names of attachments that were left out, until the person has been told."""
        self.unproven: dict[int, Message] = {}
        """Messages with attachments that the server has not yet accepted, by place in `parts`."""

    def append(self, item: Item) -> None:
        if isinstance(item, Reply):
            self.used_ids.update([call.id for call in item.calls])
            self.left_out.clear()  # this turn is past, as when a stored conversation is replayed
            if entries := self._codec.past_reply(item):
                self._add("assistant", entries)
        elif isinstance(item, Message):
            self._add("user", b"")
            unfit = [each for each in item.media if each.media_type not in self._media_types]
            self._place(len(self.parts) - 1, item, unfit)
        else:
            self._add("user", self._codec.result(item))

    def followed_by(self, reply: Reply) -> list[bytes]:
        """The parts with an unfinished reply after them. The history stays as it is."""
        if entries := self._codec.past_reply(reply):
            return [*self.parts, self._codec.separator(self._role, "assistant"), entries]
        return self.parts

    def drop_media(self, complaint: str) -> None:
        """Leave out the newest unproven attachments: PDFs first, unless images are blamed."""
        place = max(self.unproven)
        message = self.unproven.pop(place)
        blamed = "image" in complaint.lower() and "file" not in complaint.lower()
        suspects = [each for each in message.media if (each.media_type == PDF) != blamed]
        self._place(place, message, suspects or list(message.media))

    def _add(self, role: str, entries: bytes) -> None:
        self.parts += self._codec.separator(self._role, role), entries
        self._role = role

    def _place(self, place: int, message: Message, unfit: list[Media]) -> None:
        if unfit:
            self.left_out += [each.name for each in unfit]
            notes = [f"[{each.name} is attached, but you cannot be shown it.]" for each in unfit]
            kept = tuple(each for each in message.media if each not in unfit)
            message = Message("\n".join([message.text, *notes]), kept)
        if message.media:
            self.unproven[place] = message
        self.parts[place] = self._codec.message(message)
