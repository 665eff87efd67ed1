"""What a run reports while it goes."""

from msgspec import Struct


class TextDelta(Struct, frozen=True, gc=False):
    """The next piece of the model's reply."""

    text: str


class Retrying(Struct, frozen=True):
    """A model request failed and will be sent again. Text streamed from it so far is void."""

    reason: str
    wait_seconds: float


class Notice(Struct, frozen=True):
    """Something that the person should know, though the run goes on."""

    text: str
