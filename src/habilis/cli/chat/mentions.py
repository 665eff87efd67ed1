"""Finding the files that a message names.

Spaces cannot say where a path ends: names hold them, and Japanese has none. So the text is
matched against the names that each folder really holds.
"""

import os
import re
import unicodedata
from urllib.parse import unquote

MAX_SCANNED = 20_000
_HIRAGANA = "ぁ-ゖ"
_PARTICLES = "をのにでとはがもへやかっ"
_FILE_URL = re.compile(r"file://(?:localhost)?(/[^\s'\"]*)")
_ESCAPED = re.compile(r"'\\(')'|\\([^\w\n])")
# Not inside a word or another path. Hiragana is grammar, so a name may follow it directly.
_START = re.compile(
    rf"(?<![\w./~@-])(?=\S)|(?<=[{_HIRAGANA}])(?=\S)|(?<=[^\x00-\x7f])(?=[A-Za-z/~.])"
)
_ROOT = re.compile(r"~/|/|(?:\.\.?/)+|")
_END = re.compile(rf"(?![^\W{_HIRAGANA}]|[-/~]|\.\w)|(?<=[A-Za-z0-9])(?=[^\x00-\x7f])")
# Stricter, so that a mistyped file's name does not attach the folder that it would be in.
_FOLDER_END = re.compile(rf"/?(?:(?![\w/~*-]|\.\S)|(?=[{_PARTICLES}])(?![^\s、。]*[./]\w))")
_EXTENSION = re.compile(r".\.\w+$")


class PathFinder:
    """Finds paths in text. It lists each folder once, so use a new finder to see new files."""

    def __init__(self) -> None:
        self._listings: dict[str, tuple[dict[str, str], list[int]]] = {}

    def find(self, text: str) -> list[str]:
        return [*dict.fromkeys(path for path, _ in self._scan(_plain(text)))]

    def is_only_paths(self, text: str) -> bool:
        """Whether the text is nothing but paths, as when several files are dragged in."""
        text = _plain(text)
        for _, spelling in sorted(self._scan(text), key=lambda found: -len(found[1])):
            text = text.replace(spelling, "")
        return not text.strip(" \t\n'\"/")

    def _scan(self, text: str) -> list[tuple[str, str]]:
        """Yield each path, with its spelling in the text."""
        found, reached = [], 0
        for start in (match.start() for match in _START.finditer(text)):
            if start >= reached and (root := _ROOT.match(text, start)):
                if not (match := self._walk(text, root.end(), os.path.expanduser(root[0]))):
                    continue
                path, end = match
                spelling = text[start:end]
                # A bare word such as `tests` or `LICENSE` is a word, whatever the folder holds.
                if "/" in spelling or (_EXTENSION.search(spelling) and os.path.isfile(path)):
                    found.append((path, spelling))
                    reached = end
        return found

    def _walk(self, text: str, at: int, folder: str) -> tuple[str, int] | None:
        """Return the longest path below `folder` that the text spells from `at`, and its end."""
        names, lengths = self._listing(folder)
        for end in (at + length for length in lengths if at + length <= len(text)):
            if (name := names.get(text[at:end])) is None:
                continue
            path = folder + name
            if os.path.isdir(path):
                if text.startswith("/", end) and (deeper := self._walk(text, end + 1, f"{path}/")):
                    return deeper
                if ending := _FOLDER_END.match(text, end):
                    return path, ending.end()
            elif os.path.isfile(path) and _END.match(text, end):
                return path, end
        return None

    def _listing(self, folder: str) -> tuple[dict[str, str], list[int]]:
        if folder not in self._listings:
            try:
                stored = os.listdir(folder or ".")
            except OSError:
                stored = []
            # macOS stores kana decomposed, and the user types them composed.
            names = {unicodedata.normalize("NFC", name): name for name in stored}
            self._listings[folder] = names, sorted({*map(len, names)}, reverse=True)
        return self._listings[folder]


def _plain(text: str) -> str:
    """Remove the escapes that terminals add to a dragged path."""
    text = _ESCAPED.sub(lambda match: match[1] or match[2], text[:MAX_SCANNED])
    return unicodedata.normalize("NFC", _FILE_URL.sub(lambda match: unquote(match[1]), text))
