"""Keeps the reasoning that open models write before an answer out of what the person reads."""

import re

_OPEN, _CLOSE = "<think>", "</think>"
# It ends a line or follows one, or a sentence. Anywhere else the tag is being talked about.
_END_OF_REASONING = re.compile(r"(?m)(?:^|(?<=[.!?。]))</think>|</think>[ \t]*$")


class ThinkFilter:
    """Takes a reply in pieces. A tag later in the text is part of the answer and stays.

    With `opened`, the reply starts inside its reasoning, as when the prompt held the opening tag.
    """

    def __init__(self, opened: bool = False) -> None:
        self.passing = False
        self._held = ""
        self._leading_space: list[str] = []
        self._opened, self._closed = opened, False

    def feed(self, text: str) -> str:
        if self.passing:
            return text
        self._held += text
        if not self._opened:
            start = self._held.lstrip()
            self._leading_space.append(self._held.removesuffix(start))
            self._held = start
            if not start.startswith(_OPEN):
                self.passing = not _OPEN.startswith(start)
                return "".join([*self._leading_space, start]) if self.passing else ""
            self._opened = True
        if not self._closed:
            _, tag, rest = self._held.partition(_CLOSE)
            if not tag:
                self._held = self._held[-len(_CLOSE) :]
                return ""
            self._held, self._closed = rest, True
        self._held = self._held.lstrip()
        self.passing = bool(self._held)
        return self._held


def without_thinking(text: str) -> str:
    """A whole reply without its leading reasoning, which may have only a closing tag."""
    if text.lstrip().startswith(_OPEN):
        return ThinkFilter().feed(text)
    if _CLOSE in text and (end := _END_OF_REASONING.search(text)):
        before = text[: end.start()]
        if _OPEN not in before and before.count("```") % 2 == 0:
            return text[end.end() :].lstrip()
    return text
