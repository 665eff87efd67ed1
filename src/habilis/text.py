"""Messages for users, as a template and its fields, which can be rendered in another language.

The English template is the key to the gettext catalogues in `locale/`.
"""

from collections.abc import Iterable
from functools import cache


class Text:
    """A message: `Text("No tool is named {name}.", name=name)`. Its `str()` is the English.

    The template is a literal, so that it can be extracted, and holds whole sentences. A field is
    inserted as it is, and never read as a template. An exception as a field stands for its message.
    """

    __slots__ = ("fields", "model_wording", "template")

    def __init__(self, template: str, /, **fields: object) -> None:
        self.template = template
        self.model_wording: str | None = None
        self.fields = {
            name: message_of(value) if isinstance(value, BaseException) else value
            for name, value in fields.items()
        }

    def to_model(self, wording: str) -> "Text":
        """Return this message with other words for a model, such as advice on what to do next."""
        text = Text(self.template, **self.fields)
        text.model_wording = wording
        return text

    def __str__(self) -> str:
        return self.template.format_map(self.fields)

    def __repr__(self) -> str:
        return f"Text({self.template!r}, **{self.fields!r})"


def joined(separator: str, parts: Iterable[Text | str]) -> Text:
    """Join whole sentences or lines, leaving out empty ones. Each is translated by itself."""
    fields = {f"part{number}": part for number, part in enumerate(filter(None, parts))}
    return Text(separator.join(f"{{{name}}}" for name in fields), **fields)


def message_of(error: BaseException) -> Text | str:
    """Return the `Text` that an exception was raised with, or else its plain message."""
    text = getattr(error, "_text", error.args[0] if error.args else None)
    # A message that was rewritten, such as to mask a secret, must not come back through its fields.
    return text if isinstance(text, Text) and str(text) == str(error) else str(error)


def model_text(text: Text | str) -> str:
    """Write a message as a model reads it."""
    if not isinstance(text, Text):
        return text
    fields = {
        name: model_text(value) if isinstance(value, Text) else value
        for name, value in text.fields.items()
    }
    return text.model_wording or text.template.format_map(fields)


def render(text: Text | str, language: str) -> str:
    """Write a message in a language, such as "ja" or "ja_JP.UTF-8". English fills any gap."""
    if not isinstance(text, Text):
        return text
    fields = {
        name: render(value, language) if isinstance(value, Text) else value
        for name, value in text.fields.items()
    }
    return catalogue(language).get(text.template, text.template).format_map(fields)


@cache
def catalogue(language: str) -> dict[str, str]:
    """Return a language's translations by their English templates, or none if it has no file."""
    import re
    from importlib.resources import files

    code = re.split("[^a-z]", language.lower())[0]
    file = files("habilis") / "locale" / f"{code}.po"
    return _read_po(file.read_text(encoding="utf-8")) if file.is_file() else {}


def _read_po(source: str) -> dict[str, str]:
    """Read a catalogue's finished entries. `gettext` reads only files that have been compiled."""
    import re
    from ast import literal_eval

    translations = {}
    for entry in source.split("\n\n"):
        found = re.search(r'^msgid (".*")\nmsgstr (".*")', entry, re.MULTILINE | re.DOTALL)
        if found and not re.search(r"^#,.*\bfuzzy\b", entry, re.MULTILINE):
            template, translation = (literal_eval(f"({quoted})") for quoted in found.groups())
            if template and translation:
                translations[template] = translation
    return translations
