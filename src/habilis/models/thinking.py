"""Keep a leading `<think>` block out of a reply's text, whole or streamed."""

import re

_OPEN, _CLOSE = "<think>", "</think>"
# It ends a line or follows one, or a sentence. Anywhere else the tag is being talked about.
_END_OF_REASONING = re.compile(r"(?m)(?:^|(?<=[.!?。]))</think>|</think>[ \t]*$")


class StreamedText:
    """Tracks the text that was streamed, so that the deltas add up to the reply's text."""

    def __init__(self, starts_in_reasoning: bool) -> None:
        self.shown: list[str] = []
        self._filter = ThinkFilter(starts_in_reasoning)

    def show(self, texts: list[str]) -> list[str]:
        """Return the pieces without reasoning, and record them as shown."""
        if not self._filter.in_answer:
            texts = [visible for text in texts if (visible := self._filter.feed(text))]
        self.shown += texts
        return texts

    def showed_reasoning(self, answer: str) -> bool:
        """Whether the stream began with reasoning that had only a closing tag."""
        shown = "".join(self.shown)
        return "</think>" in shown and not answer.startswith(shown)

    def remainder(self, text: str) -> str:
        """Return the end of `text` that came in no delta: held back, polled or sent whole."""
        shown = "".join(self.shown)
        if len(text) <= len(shown) or not text.startswith(shown):
            return ""
        self.shown = [text]
        return text[len(shown) :]


class ThinkFilter:
    """Removes leading reasoning from a reply that arrives in pieces.

    A tag later in the text is part of the answer and stays. With `opened`, the reply starts inside
    its reasoning, as when the prompt held the opening tag.
    """

    def __init__(self, opened: bool = False) -> None:
        self.in_answer = False
        self._buffer = ""
        self._leading_space: list[str] = []
        self._opened, self._closed = opened, False

    def feed(self, text: str) -> str:
        """Take the next piece, and return what can now be shown."""
        if self.in_answer:
            return text
        self._buffer += text
        if not self._opened:
            start = self._buffer.lstrip()
            self._leading_space.append(self._buffer.removesuffix(start))
            self._buffer = start
            if not start.startswith(_OPEN):
                self.in_answer = not _OPEN.startswith(start)
                return "".join([*self._leading_space, start]) if self.in_answer else ""
            self._opened = True
        if not self._closed:
            _, tag, rest = self._buffer.partition(_CLOSE)
            if not tag:
                self._buffer = self._buffer[-len(_CLOSE) :]
                return ""
            self._buffer, self._closed = rest, True
        self._buffer = self._buffer.lstrip()
        self.in_answer = bool(self._buffer)
        return self._buffer


def without_thinking(text: str) -> str:
    """Remove a whole reply's leading reasoning, which may have only a closing tag."""
    if text.lstrip().startswith(_OPEN):
        return ThinkFilter().feed(text)
    if _CLOSE in text and (end := _END_OF_REASONING.search(text)):
        before = text[: end.start()]
        if _OPEN not in before and before.count("```") % 2 == 0:
            return text[end.end() :].lstrip()
    return text
