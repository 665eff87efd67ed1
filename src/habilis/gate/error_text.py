"""Word a failed call's error for the user: translatable, with no advice meant for a model."""

import math
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from habilis import call_ids
from habilis.entries import CallFinished, Checkpoint, Record
from habilis.gate.results import refused, with_doubt
from habilis.store import Journal
from habilis.text import Text, model_text

_KEY = "error text"


class StoredText(Record, frozen=True):
    """A `Text` as JSON. A field that is neither a number nor a `Text` is kept as a string."""

    template: str
    fields: "dict[str, StoredText | str | int | float]"

    @classmethod
    def of(cls, text: Text) -> "StoredText":
        fields: dict[str, StoredText | str | int | float] = {}
        for name, value in text.fields.items():
            if isinstance(value, Text):
                fields[name] = cls.of(value)
            elif type(value) is int or (type(value) is float and math.isfinite(value)):
                fields[name] = value
            else:
                fields[name] = str(value).encode(errors="replace").decode()
        return cls(text.template, fields)

    def restore(self, english: str) -> Text | str:
        """Rebuild the message with its fields, or return `english` if it now reads differently."""
        with suppress(ValueError):  # A number's format, on what was kept as a string.
            if str(text := self._as_text()) == english:
                return text
        return english

    def _as_text(self) -> Text:
        fields = {
            name: value._as_text() if isinstance(value, StoredText) else value
            for name, value in self.fields.items()
        }
        return Text(self.template, **fields)


def for_user(call: CallFinished, cause: Text | str, journal: Journal) -> CallFinished:
    """Reword a failed call's error for the user, and keep the model's words beside it.

    `cause` is the message that it failed with. It is left unused if the error has since been cut
    or changed by a hook, so that nothing which was taken out comes back.
    """
    wordings = (cause, with_doubt(cause), refused(cause))
    text = next((text for text in wordings if model_text(text) == call.error), call.error)
    error = str(text)
    is_outermost = not call_ids.is_inner(call.id)
    for inner in journal.calls if is_outermost else ():  # A plan's error quotes those of its calls.
        if inner.model_wording and inner.error and call_ids.is_under(inner.id, call.id):
            error = error.replace(inner.model_wording, inner.error)
    if isinstance(text, Text) and journal.asked.direct and is_outermost:
        journal.add(Checkpoint(call.id, _KEY, msgspec.to_builtins(StoredText.of(text))))
    return call if error == call.error else replace(call, error=error, model_wording=call.error)


def text_of(call: CallFinished, journal: Journal) -> Text | str:
    """Return a direct call's error with its template and fields, if it had any."""
    error = call.error or ""
    noted = journal.noted.get((call.id, _KEY))
    return msgspec.convert(noted.value, StoredText).restore(error) if noted else error
