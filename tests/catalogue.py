"""Extract the message catalogue's template from the source. `scripts/messages` runs this."""

import re
from io import BytesIO
from pathlib import Path

from babel.messages.catalog import Catalog
from babel.messages.extract import extract_from_dir
from babel.messages.pofile import write_po

SOURCE = Path(__file__).parents[1] / "src" / "habilis"
TEMPLATE = SOURCE / "locale" / "habilis.pot"
# `Text` is Rich's class in the first, and is defined in the second.
_METHODS = [("cli/screen.py", "ignore"), ("text.py", "ignore"), ("**.py", "python")]
# Babel's placeholders, and a date that would differ in every run.
_UNUSED_HEADERS = r'(?m)^"(POT-Creation|PO-Revision|Report-|Last-|Language-Team|Generated-By).*\n'


def extracted() -> str:
    """Return what the template file should hold. It names no lines, which change too often."""
    header = "# The messages of Habilis. `scripts/messages` writes this file."
    catalog = Catalog(project="Habilis", version="1", header_comment=header, fuzzy=False)
    for file, _, message, _, _ in extract_from_dir(SOURCE, _METHODS, keywords={"Text": (1,)}):
        catalog.add(message, locations=[(file, None)])
    written = BytesIO()
    write_po(written, catalog, width=100, sort_output=True, include_lineno=False)
    return re.sub(_UNUSED_HEADERS, "", written.getvalue().decode()).rstrip() + "\n"


if __name__ == "__main__":
    TEMPLATE.write_text(extracted(), encoding="utf-8")
